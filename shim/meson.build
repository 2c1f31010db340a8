shim_sources = files(
    'bundle.c',
    'facts.c',
    'options.c',
    'verbs/check_egress.c',
    'verbs/features.c',
    'verbs/profile.c',
    'verbs/rewrite.c',
    'verbs/explain.c',
)
shim_needs = [oci, hooks]
shim = declare_dependency(
    link_with: static_library('shim', shim_sources, dependencies: shim_needs),
    dependencies: shim_needs,
)
