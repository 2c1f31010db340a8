hooks_sources = files(
    'network/firewall.c',
    'network/link.c',
    'network/netlink.c',
    'network/network.c',
)
hooks_needs = [profiles, libmnl, libsystemd]
hooks = declare_dependency(
    link_with: static_library('hooks', hooks_sources, dependencies: hooks_needs),
    dependencies: hooks_needs,
)
