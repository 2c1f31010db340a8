admin_needs = [shim, libmd, dependency('zlib')]
admin_sources = files(
    'doctor/doctor.c',
    'doctor/entries.c',
    'doctor/host.c',
    'doctor/probe.c',
    'doctor/profiles.c',
    'doctor/promises.c',
    'engines/config_file.c',
    'engines/containerd.c',
    'engines/docker.c',
    'engines/engine.c',
    'engines/install.c',
    'engines/toml.c',
    'log/audit.c',
    'log/event.c',
    'log/files.c',
    'log/reader.c',
    'log/show.c',
    'log/suggest.c',
    'metrics/metrics.c',
    'metrics/running.c',
    'metrics/series.c',
    'metrics/tally.c',
)
admin = declare_dependency(
    link_with: static_library('admin', admin_sources, dependencies: admin_needs),
    dependencies: admin_needs,
)
