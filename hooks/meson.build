hooks_sources = files(
    'ballast.c',
    'cgroup/cgroup.c',
    'cgroup/files.c',
    'cgroup/name.c',
    'cgroup/scope.c',
    'engine.c',
    'mount.c',
    'namespace.c',
    'network/firewall.c',
    'network/guest_files.c',
    'network/link.c',
    'network/listeners.c',
    'network/netlink.c',
    'network/network.c',
    'network/reports.c',
    'network/resolver_files.c',
    'network/secrets.c',
    'network/supervisor.c',
    'reserve.c',
    'rootfs.c',
    'scratch.c',
    'sized.c',
)
hooks_needs = [profiles, libmnl, libsystemd]
hooks = declare_dependency(
    link_with: static_library('hooks', hooks_sources, dependencies: hooks_needs),
    dependencies: hooks_needs,
)
