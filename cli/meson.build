cli_needs = [profiles]
cli_sources = files(
    'options.c',
    'program.c',
)
cli = declare_dependency(
    link_with: static_library('cli', cli_sources, dependencies: cli_needs),
    dependencies: cli_needs,
)
