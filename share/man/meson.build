docs = meson.project_source_root() / 'docs'
# Ninja makes nothing that depends on this again unless the output differs.
profile_keys = custom_target(
    output: 'keys.json',
    command: [python, files('keys.py'), docs],
    capture: true,
    build_always_stale: true,
)

foreach page : ['runmoat.1', 'runmoat-profile.5']
    custom_target(
        output: page,
        command: [python, files('generate.py', page + '.in'), runmoat, profile_keys],
        capture: true,
        install: true,
        install_dir: get_option('mandir') / 'man' + page.split('.')[1],
    )
endforeach
