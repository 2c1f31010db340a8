datadir = get_option('datadir')
unitdir = 'lib/systemd/system'
# logrotate does not look in /usr/local/etc.
etcdir = get_option('prefix') == '/usr/local' ? '/etc' : get_option('sysconfdir')
paths = {'BINDIR': get_option('prefix') / get_option('bindir')}

custom_target(
    output: 'profile.schema.json',
    command: [
        python,
        files('schema/complete.py'),
        executable('schema_tables', 'schema/tables.c', dependencies: profiles),
        files('schema/shapes.json'),
        profile_keys,
        files('../profiles/shipped/default.json'),
    ],
    capture: true,
    install: true,
    install_dir: datadir / 'runmoat',
)

configure_file(
    input: 'logrotate.in',
    output: 'runmoat',
    configuration: paths,
    install_dir: etcdir / 'logrotate.d',
)
configure_file(
    input: 'metrics.service.in',
    output: 'runmoat-metrics.service',
    configuration: paths,
    install_dir: unitdir,
)
install_data('runmoat-metrics.timer', install_dir: unitdir)
install_data('completion.bash', rename: 'runmoat', install_dir: datadir / 'bash-completion/completions')
install_emptydir(etcdir / 'runmoat/profiles', install_mode: 'rwxr-xr-x')

# Side by side as in the source, so that the links between them hold.
install_subdir('../docs', install_dir: datadir / 'doc/runmoat')
install_subdir('../examples', install_dir: datadir / 'doc/runmoat')
