# Each of these is shipped/NAME.json, and is built into the program.
shipped_names = [
    'agent',
    'analysis',
    'default',
    'dev',
    'interpreter',
    'public',
    'server',
    'service',
    'strict',
]
shipped_rows = []
foreach name : shipped_names
    text = import('fs').read('shipped' / name + '.json')
    literal = text.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
    shipped_rows += '{ "' + name + '", "' + literal + '" }'
endforeach
configure_file(output: 'shipped_rows.h', configuration: {'SHIPPED_ROWS': ', '.join(shipped_rows)})

# The layer's own seccomp.h must not hide libseccomp's.
seccomp_generate = executable(
    'seccomp_generate',
    'seccomp_generate.c',
    dependencies: libseccomp,
    implicit_include_directories: false,
)
seccomp_program = [
    custom_target(output: 'seccomp_program.h', command: seccomp_generate, capture: true),
    custom_target(output: 'seccomp_ptrace.h', command: [seccomp_generate, 'ptrace'], capture: true),
    custom_target(output: 'seccomp_set_id.h', command: [seccomp_generate, 'set-id'], capture: true),
]

profiles_sources = files(
    'address.c',
    'broker.c',
    'broker_files.c',
    'egress.c',
    'file_type.c',
    'job.c',
    'layer.c',
    'load.c',
    'mount_rule.c',
    'name.c',
    'network.c',
    'package_lock.c',
    'pick.c',
    'pods.c',
    'reader.c',
    'requirements.c',
    'schema.c',
    'seccomp_filter.c',
    'url_path.c',
)
profiles_needs = [base, libcap, libseccomp]
profiles = declare_dependency(
    link_with: static_library('profiles', profiles_sources, seccomp_program, dependencies: profiles_needs),
    dependencies: profiles_needs,
)
