project(
    'runmoat',
    'c',
    version: '0.2.0',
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

# What each folder may include besides its own headers: other folders, or single headers.
may_include = {
    'base': '',
    'profiles': 'base',
    'oci': 'base profiles',
    'hooks': 'base profiles',
    'cli': 'base profiles',
    'channel': 'base',
    'guest': 'base channel/cell.h channel/channel.h channel/guest.h channel/terminal.h hooks/network/layout.h',
    'gateway': 'base profiles hooks/network',
    'mirror': 'base',
    'shim': 'base profiles oci hooks cli mirror/mirror.h channel/cell.h channel/control.h channel/guest.h',
    'jobs/protocol': 'base profiles oci cli',
    'jobs/client': 'base profiles cli channel/terminal.h channel/cell.h jobs/protocol shim/monitor/stream.h shim/state.h shim/verbs/verbs.h',
    'jobs/pool': 'base profiles cli jobs/protocol',
    'jobs/queue': 'base jobs/protocol',
    'jobs/keeper': 'base profiles oci hooks cli shim channel/cell.h jobs/protocol',
    'jobs/collect': 'base profiles guest/launcher/launcher.h jobs/protocol',
    'jobs/place': 'base jobs/protocol',
    'jobs/unpack': 'base',
    'admin': 'base profiles hooks cli shim guest/probe/names.h',
    'share': 'profiles',
}
python = find_program('python3')
check_includes = [python, files('test/check_includes.py'), meson.project_source_root()]
foreach folder, others : may_include
    check_includes += folder + ': ' + others
endforeach
custom_target(
    output: 'includes-checked',
    command: check_includes,
    capture: true,
    build_always_stale: true,
    build_by_default: true,
)

subdir('base')
subdir('profiles')
subdir('oci')
subdir('hooks')
subdir('cli')
subdir('channel')
subdir('guest/interpreter')
subdir('gateway')
subdir('shim')
subdir('jobs')
subdir('admin')

# Side by side, since an uninstalled runmoat looks for its helpers next to itself.
runmoat = executable('runmoat', 'shim/main.c', dependencies: [shim, job_client], install: true)

# These run in any image, so they are static, which the sanitizers cannot be.
in_any_image = {
    'include_directories': top,
    'c_args': '-fno-sanitize=all',
    'link_args': ['-static-pie', '-fno-sanitize=all'],
    'override_options': ['b_sanitize=none', 'b_pie=false'],
}
launcher_sources = channel_shared_sources + files(
    'base/arena.c',
    'base/buffer.c',
    'base/fd.c',
    'base/span.c',
    'base/wipe.c',
    'guest/launcher/agent.c',
    'guest/launcher/cells.c',
    'guest/launcher/call.c',
    'guest/launcher/check.c',
    'guest/launcher/init.c',
    'guest/launcher/main.c',
    'guest/launcher/privileges.c',
    'guest/launcher/processes.c',
    'guest/launcher/seal.c',
    'guest/launcher/spare.c',
)
# Every container and exec starts as the launcher. On x86, glibc first asks the CPU about itself many
# times, and gVisor traps each question, so musl saves about 5 ms.
musl = 'x86_64-linux-musl'
with_musl = {}
if host_machine.cpu_family() == 'x86_64' and import('fs').is_file('/usr/lib' / musl / 'libc.a')
    with_musl = {
        'c_args': [in_any_image['c_args'], '-isystem/usr/include' / musl],
        'link_args': [in_any_image['link_args'], '-B/usr/lib' / musl, '-L/usr/lib' / musl],
    }
endif
summary('C library of the launcher', with_musl == {} ? 'the system\'s' : 'musl')
openssl = dependency('openssl', version: '>= 3.0')

# Each is installed in libexec, and doctor checks for it.
helpers = {
    'runmoat-admin': {'sources': 'admin/main.c', 'dependencies': admin},
    'runmoat-archive': {
        'sources': ['mirror/archive.c', 'mirror/archive_main.c', 'mirror/pack.c', 'mirror/unpack.c'],
        'dependencies': confine,
    },
    'runmoat-channel': {'sources': 'channel/main.c', 'dependencies': [channel, confine]},
    'runmoat-collect': {'sources': 'jobs/collect/main.c', 'dependencies': [job_collect, confine]},
    'runmoat-dialler': {'sources': dialler_main, 'dependencies': gateway},
    'runmoat-fence': {'sources': fence_main, 'dependencies': gateway},
    'runmoat-gateway': {'sources': gateway_main, 'dependencies': gateway},
    'runmoat-gateway-brokers': {'sources': gateway_brokers_main, 'dependencies': [gateway, openssl]},
    'runmoat-keeper': {'sources': 'jobs/keeper/main.c', 'dependencies': job_keeper},
    'runmoat-launcher': {'sources': [launcher_sources, interpreter_sources]} + in_any_image + with_musl,
    'runmoat-mirror': {'sources': ['mirror/main.c', 'mirror/mirror.c'], 'dependencies': confine},
    'runmoat-place': {'sources': 'jobs/place/main.c', 'dependencies': [job_protocol, confine]},
    'runmoat-pool': {'sources': job_pool_sources, 'dependencies': [job_protocol, libsystemd]},
    'runmoat-probe': {'sources': 'guest/probe/main.c'} + in_any_image,
    'runmoat-queue': {'sources': 'jobs/queue/main.c', 'dependencies': [job_protocol, confine]},
    'runmoat-unpack': {'sources': 'jobs/unpack/main.c', 'dependencies': [job_unpack, confine]},
}
foreach name, settings : helpers
    executable(name, kwargs: settings, install: true, install_dir: libexecdir)
endforeach
configure_file(
    output: 'helper_names.h',
    configuration: {'HELPER_NAMES': '"' + '", "'.join(helpers.keys()) + '"'},
)

subdir('share')

if get_option('tests')
    subdir('test/unit')
    subdir('test/fuzz')
endif
