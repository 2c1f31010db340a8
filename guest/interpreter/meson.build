# Each may import those before it.
interpreter_sources = custom_target(
    output: 'interpreter_sources.h',
    input: files('__init__.py', 'records.py', 'displays.py', 'shells.py', 'copies.py', 'main.py'),
    command: [python, files('embed.py'), '@INPUT@'],
    capture: true,
)
