subdir('man')

datadir = get_option('datadir')
unitdir = 'lib/systemd/system'
# logrotate does not look in /usr/local/etc.
etcdir = get_option('prefix') == '/usr/local' ? '/etc' : get_option('sysconfdir')
program = get_option('prefix') / get_option('bindir') / 'runmoat'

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

# Each is written for /usr/bin, and works as it is from there.
foreach source, target : {
    'logrotate.conf': [etcdir / 'logrotate.d', 'runmoat'],
    'systemd/runmoat-expire.service': [unitdir, 'runmoat-expire.service'],
    'systemd/runmoat-expire.timer': [unitdir, 'runmoat-expire.timer'],
    'systemd/moat-serve.service': [unitdir, 'moat-serve.service'],
    'systemd/runmoat-metrics.service': [unitdir, 'runmoat-metrics.service'],
    'systemd/runmoat-metrics.timer': [unitdir, 'runmoat-metrics.timer'],
    'systemd/runmoat-pool@.service': [unitdir, 'runmoat-pool@.service'],
}
    configure_file(
        input: source,
        output: target[1],
        command: ['sed', 's|/usr/bin/runmoat|' + program + '|', '@INPUT@'],
        capture: true,
        install_dir: target[0],
    )
endforeach
install_data('completion.bash', rename: 'runmoat', install_dir: datadir / 'bash-completion/completions')
install_emptydir(etcdir / 'runmoat/profiles', install_mode: 'rwxr-xr-x')

# Side by side as in the source, so that the links between them hold.
install_subdir('../docs', install_dir: datadir / 'doc/runmoat')
install_subdir('../examples', install_dir: datadir / 'doc/runmoat')
install_data('../README.md', '../CONTRIBUTING.md', install_dir: datadir / 'doc/runmoat')
