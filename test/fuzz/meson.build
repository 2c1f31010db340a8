# NAME: the layers that fuzz_NAME.c needs. Its corpus is corpus/NAME/.
fuzz_targets = {
    'dns': gateway_parsers,
    'http': gateway_parsers,
    'package_gate': gateway_parsers,
    'packet': gateway_parsers,
    'peers': gateway_parsers,
    'reports': gateway_parsers,
    'dialler': gateway_parsers,
    'resolver_files': gateway_parsers,
    'tls_hello': gateway_parsers,
    'channel': channel,
    'terminal': channel,
    'archive': declare_dependency(sources: files('../../mirror/archive.c'), dependencies: base),
    'inputs': job_keeper,
    'job': job_client,
    'records': job_client,
    'unpack': job_unpack,
    'audit_event': admin,
    'engine_config': admin,
    'json': base,
    'runtime_text': shim,
    'pick': profiles,
    'profile': profiles,
    'rewrite': oci,
    'text': oci,
}

foreach name, needs : fuzz_targets
    source = 'fuzz_' + name + '.c'
    if get_option('fuzz')
        executable('fuzz_' + name, source, dependencies: needs, link_args: '-fsanitize=fuzzer')
    else
        replay = executable('replay_' + name, source, 'replay.c', dependencies: needs)
        test('corpus_' + name, replay, args: meson.current_source_dir() / 'corpus' / name)
    endif
endforeach
