job_protocol_needs = [cli, libmd]
job_protocol_sources = files(
    'protocol/connection.c',
    'protocol/offer.c',
    'protocol/order.c',
    'protocol/sockets.c',
    'protocol/wire.c',
)
job_protocol = declare_dependency(
    link_with: static_library('job_protocol', job_protocol_sources, dependencies: job_protocol_needs),
    dependencies: job_protocol_needs,
)

# Only its header.
xxhash = dependency('libxxhash').partial_dependency(compile_args: true, includes: true)
job_keeper_needs = [job_protocol, shim, xxhash]
job_keeper_sources = files(
    'keeper/attend.c',
    'keeper/call.c',
    'keeper/ended.c',
    'keeper/fork.c',
    'keeper/helper.c',
    'keeper/host_root.c',
    'keeper/image.c',
    'keeper/inputs.c',
    'keeper/job_sandbox.c',
    'keeper/keeper.c',
    'keeper/results.c',
    'keeper/session.c',
    'keeper/session_calls.c',
    'keeper/session_socket.c',
    'keeper/sleep.c',
    'keeper/snapshot.c',
    'keeper/store.c',
    'keeper/wake.c',
    'keeper/warm.c',
    'keeper/network.c',
    'keeper/plan.c',
)
job_keeper = declare_dependency(
    link_with: static_library('job_keeper', job_keeper_sources, dependencies: job_keeper_needs),
    dependencies: job_keeper_needs,
)

job_client_needs = [channel, job_protocol, shim]
job_client_sources = files(
    'client/capture.c',
    'client/client.c',
    'client/connect.c',
    'client/console.c',
    'client/displays.c',
    'client/download.c',
    'client/files.c',
    'client/flags.c',
    'client/records.c',
    'client/sessions.c',
    'client/streams.c',
    'client/upload.c',
    'client/verbs.c',
)
job_client = declare_dependency(
    link_with: static_library('job_client', job_client_sources, dependencies: job_client_needs),
    dependencies: job_client_needs,
)

job_pool_sources = files(
    'pool/keepers.c',
    'pool/main.c',
)

job_collect_needs = [job_protocol, profiles]
job_collect_sources = files(
    'collect/collect.c',
    'collect/copied.c',
    'collect/listing.c',
)
job_collect = declare_dependency(
    link_with: static_library('job_collect', job_collect_sources, dependencies: job_collect_needs),
    dependencies: job_collect_needs,
)

job_unpack_needs = [base, dependency('libarchive')]
job_unpack_sources = files(
    'unpack/layer.c',
    'unpack/member.c',
    'unpack/unpack.c',
)
job_unpack = declare_dependency(
    link_with: static_library('job_unpack', job_unpack_sources, dependencies: job_unpack_needs),
    dependencies: job_unpack_needs,
)
