cmocka = dependency('cmocka')

# NAME: the layers that test_NAME.c needs.
unit_tests = {
    'json': base,
}

foreach name, needs : unit_tests
    test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [needs, cmocka]))
endforeach
