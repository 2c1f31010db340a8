project(
    'runmoat',
    'c',
    version: '0.1.0',
    license: 'Apache-2.0',
    meson_version: '>= 1.0',
    default_options: [
        'c_std=gnu17',
        'warning_level=2',
        'buildtype=debugoptimized',
        'b_pie=true',
        'b_lundef=false',
    ],
)

cc = meson.get_compiler('c')
libexecdir = get_option('prefix') / get_option('libexecdir') / 'runmoat'

add_project_arguments(
    '-D_GNU_SOURCE',
    '-DRUNMOAT_VERSION="@0@"'.format(meson.project_version()),
    '-DRUNMOAT_LIBEXECDIR="@0@"'.format(libexecdir),
    cc.get_supported_arguments(
        '-Wformat=2',
        '-Wshadow',
        '-Wstrict-prototypes',
        '-Wmissing-prototypes',
        '-Wvla',
        '-Wimplicit-fallthrough',
        '-Wno-missing-field-initializers',
        '-Werror=implicit-function-declaration',
        '-Werror=incompatible-pointer-types',
        '-Werror=unused-result',
        '-fstack-protector-strong',
        '-fstack-clash-protection',
        '-fcf-protection',
        '-ftrivial-auto-var-init=zero',
        '-ffunction-sections',
        '-fdata-sections',
    ),
    language: 'c',
)
if get_option('optimization') not in ['0', 'plain'] and get_option('b_sanitize') == 'none'
    add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=3', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections', language: 'c')
if get_option('fuzz')
    add_project_arguments('-fsanitize=fuzzer-no-link,address,undefined', language: 'c')
    add_project_arguments('-fno-sanitize-recover=all', language: 'c')
    add_project_link_arguments('-fsanitize=address,undefined', language: 'c')
endif

top = include_directories('.')
libcap = dependency('libcap')
libmd = dependency('libmd')
libmnl = dependency('libmnl')
libseccomp = dependency('libseccomp')
libsystemd = dependency('libsystemd')
yajl = dependency('yajl')

# Each layer may include only those above it.
subdir('base')
subdir('profiles')
subdir('oci')
subdir('hooks')
subdir('cli')
subdir('gateway')
subdir('shim')
subdir('jobs')
subdir('admin')

# Side by side, since an uninstalled runmoat looks for its helpers next to itself.
runmoat = executable('runmoat', 'shim/main.c', dependencies: [shim, job_client], install: true)
executable(
    'runmoat-admin',
    'admin/main.c',
    dependencies: admin,
    install: true,
    install_dir: libexecdir,
)
# These run in any image, so they are static, which the sanitizers cannot be.
in_any_image = {
    'include_directories': top,
    'c_args': '-fno-sanitize=all',
    'link_args': ['-static-pie', '-fno-sanitize=all'],
    'override_options': ['b_sanitize=none', 'b_pie=false'],
    'install': true,
    'install_dir': libexecdir,
}
executable(
    'runmoat-launcher',
    'guest/launcher/await.c',
    'guest/launcher/end.c',
    'guest/launcher/init.c',
    'guest/launcher/job.c',
    'guest/launcher/main.c',
    kwargs: in_any_image,
)
executable(
    'runmoat-probe',
    'guest/probe/main.c',
    kwargs: in_any_image,
)
foreach name, source : {'runmoat-fence': fence_main, 'runmoat-dialler': dialler_main}
    executable(name, source, dependencies: gateway, install: true, install_dir: libexecdir)
endforeach
executable(
    'runmoat-gateway',
    gateway_main,
    dependencies: gateway,
    install: true,
    install_dir: libexecdir,
)
executable(
    'runmoat-gateway-brokers',
    gateway_brokers_main,
    dependencies: [gateway, dependency('openssl', version: '>= 3.0')],
    install: true,
    install_dir: libexecdir,
)
executable(
    'runmoat-pool',
    job_pool_sources,
    dependencies: [job_protocol, libsystemd],
    install: true,
    install_dir: libexecdir,
)
executable(
    'runmoat-queue',
    'jobs/queue/main.c',
    dependencies: [job_protocol, confine],
    install: true,
    install_dir: libexecdir,
)
executable(
    'runmoat-keeper',
    'jobs/keeper/main.c',
    dependencies: job_keeper,
    install: true,
    install_dir: libexecdir,
)
executable(
    'runmoat-collect',
    'jobs/collect/main.c',
    dependencies: [job_collect, confine],
    install: true,
    install_dir: libexecdir,
)
executable(
    'runmoat-unpack',
    'jobs/unpack/main.c',
    dependencies: [job_unpack, confine],
    install: true,
    install_dir: libexecdir,
)

subdir('share')

if get_option('tests')
    subdir('test/unit')
    subdir('test/fuzz')
endif
