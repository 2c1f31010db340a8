cmocka = dependency('cmocka')

corpus = meson.project_source_root() / 'test/fuzz/corpus'
with_corpus = declare_dependency(compile_args: '-DCORPUS="@0@"'.format(corpus))

# NAME: the layers that test_NAME.c needs.
unit_tests = {
    'address': profiles,
    'broker': gateway_parsers,
    'egress': gateway_parsers,
    'gateway_events': gateway_parsers,
    'gateway_reports': [hooks, with_corpus],
    'http': gateway_parsers,
    'package_gate': gateway_parsers,
    'peers': gateway_parsers,
    'pick': gateway_parsers,
    'wire': gateway_parsers,
    'audit_event': admin,
    'toml': admin,
    'base_text': base,
    'collect': [job_collect, libseccomp],
    'facts': shim,
    'cgroup_cpu': hooks,
    'cgroup_name': hooks,
    'command_line': shim,
    'job_text': job_client,
    'json': base,
    'relay': shim,
    'profile': profiles,
    'rewrite': [oci, with_corpus],
    'rewrite_dev': [oci, with_corpus],
    'rewrite_mounts': [oci, with_corpus],
    'seccomp': profiles,
    'secrets': oci,
    'variables': [oci, with_corpus],
    'wipe': base,
}

foreach name, needs : unit_tests
    test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [needs, cmocka]))
endforeach
