oci_sources = files(
)
oci_needs = [profiles]
oci = declare_dependency(
    link_with: static_library('oci', oci_sources, dependencies: oci_needs),
    dependencies: oci_needs,
)
