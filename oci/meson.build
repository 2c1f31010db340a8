oci_sources = files(
    'changes.c',
    'engine.c',
    'env.c',
    'host_paths.c',
    'isolation.c',
    'kubelet.c',
    'layout.c',
    'limits.c',
    'mounts.c',
    'process.c',
    'protected.c',
    'rewrite.c',
    'schema.c',
    'secret_names.c',
    'secrets.c',
    'tables.c',
)
oci_needs = [profiles, libmd]
oci = declare_dependency(
    link_with: static_library('oci', oci_sources, dependencies: oci_needs),
    dependencies: oci_needs,
)
