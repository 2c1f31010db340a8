# The agent is static, so it is built from these again.
channel_shared_sources = files('channel.c', 'frame.c', 'terminal.c')
channel = declare_dependency(
    link_with: static_library('channel', channel_shared_sources, 'host.c', dependencies: base),
    dependencies: base,
)
