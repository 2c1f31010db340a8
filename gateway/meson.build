# The parsers are apart so that their tests and fuzz targets need none of the rest.
parser_needs = [hooks, dependency('zlib')]
gateway_parsers = declare_dependency(
    link_with: static_library(
        'gateway_parsers',
        'brokers/gunzip.c',
        'brokers/index_page.c',
        'brokers/link.c',
        'brokers/mask.c',
        'dns.c',
        'events.c',
        'fence/reach.c',
        'http.c',
        'packet.c',
        'search.c',
        'tls_hello.c',
        dependencies: parser_needs,
    ),
    dependencies: parser_needs,
)

gateway_sources = files(
    'confine.c',
    'dial.c',
    'gateway.c',
    'http_relay.c',
    'http_stream.c',
    'inbound.c',
    'listeners.c',
    'lookup.c',
    'monitor.c',
    'names.c',
    'outbound.c',
    'own_address.c',
    'peer.c',
    'permit.c',
    'places.c',
    'rejects.c',
    'relay.c',
    'report.c',
    'resolver.c',
    'settings.c',
    'sockets.c',
    'stream.c',
    'task.c',
)
gateway_needs = [gateway_parsers, dependency('libcares')]
gateway = declare_dependency(
    link_with: static_library('gateway', gateway_sources, dependencies: gateway_needs),
    dependencies: gateway_needs,
)

fence_main = files('fence/main.c')
dialler_main = files('fence/dialler.c')
gateway_main = files('main.c')
gateway_brokers_main = files(
    'brokers/download.c',
    'brokers/forward.c',
    'brokers/gate.c',
    'brokers/gate_npm.c',
    'brokers/gate_python.c',
    'brokers/main.c',
    'brokers/tls.c',
    'brokers/upstream.c',
)
