oci_sources = files(
    'changes.c',
    'engine.c',
    'env.c',
    'host_paths.c',
    'id_map.c',
    'isolation.c',
    'kubelet.c',
    'layout.c',
    'limits.c',
    'mounts.c',
    'network.c',
    'process.c',
    'protected.c',
    'restrictions.c',
    'rewrite.c',
    'schema.c',
    'seccomp.c',
    'secret_names.c',
    'secret_values.c',
    'secrets.c',
    'tables.c',
    'unenforced.c',
)
oci_needs = [profiles, libmd]
oci = declare_dependency(
    link_with: static_library('oci', oci_sources, dependencies: oci_needs),
    dependencies: oci_needs,
)
