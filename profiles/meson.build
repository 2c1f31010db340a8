profiles_sources = files(
)
profiles_needs = [base, libcap, libseccomp]
profiles = declare_dependency(
    link_with: static_library('profiles', profiles_sources, dependencies: profiles_needs),
    dependencies: profiles_needs,
)
