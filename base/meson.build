base_sources = files(
    'arena.c',
    'buffer.c',
    'clock.c',
    'error.c',
    'fd.c',
    'file.c',
    'json.c',
    'json_parse.c',
    'json_write.c',
    'message.c',
    'path.c',
    'process.c',
    'span.c',
    'text.c',
    'units.c',
    'wipe.c',
)
base = declare_dependency(
    link_with: static_library('base', base_sources, include_directories: top, dependencies: yajl),
    include_directories: top,
    dependencies: yajl,
)

confine_needs = [base, libcap, libseccomp]
confine = declare_dependency(
    link_with: static_library('confine', 'confine.c', dependencies: confine_needs),
    dependencies: confine_needs,
)
