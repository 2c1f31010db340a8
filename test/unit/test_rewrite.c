#include "test/unit/rewriting.h"

#include "base/units.h"

#define PRIVILEGED                                                                        \
    "{'process': {'capabilities': {'bounding': ['CAP_SYS_ADMIN', 'CAP_BPF']}}, 'linux': " \
    "{'seccomp!': null, 'devices': [{'path': '/dev/kvm'}, {'path': '/dev/sda'}], "        \
    "'resources': {'devices': [{'allow': true}]}}}"
#define NAMESPACES(list) "{'linux': {'namespaces!': [" list "]}}"
#define PRIVATE "{'type': 'pid'}, {'type': 'ipc'}, {'type': 'uts'}"
#define RANGE(inside, host, size) \
    "{'containerID': " #inside ", 'hostID': " #host ", 'size': " #size "}"
#define CRI "io.kubernetes.cri."

TEST(a_plain_container_of_any_engine_passes_strict_in_silence)
{
    static const struct {
        const char *name;
        enum engine engine;
        enum role role;
    } cases[] = {
        { "docker", ENGINE_DOCKER, ROLE_ALONE }, { "podman", ENGINE_PODMAN, ROLE_ALONE },
        { "ctr", ENGINE_NONE, ROLE_ALONE },      { "pause", ENGINE_CRI, ROLE_POD },
        { "member", ENGINE_CRI, ROLE_MEMBER },
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        rewrite(cases[i].name, "strict", "{}");
        assert_string_equal(notices(plan.changes), "");
        assert_int_equal(plan.engine, cases[i].engine);
        assert_int_equal(plan.role, cases[i].role);
        assert_string_equal(show_process("user"), "{'uid':65534,'gid':65534}");
        assert_null(strstr(show_process("capabilities"), "CAP_"));
        assert_string_equal(show(json_get(plan.spec, "linux")), "{}");
        assert_null(json_get(plan.spec, "annotations"));
        assert_null(json_get(plan.spec, "hooks"));
    }
    assert_string_equal(plan.name, "shop/web/app");
    assert_string_equal(plan.hostname, "box");
}

TEST(each_request_gets_one_line_and_is_refused_by_strict)
{
    static const char *const cases[][2] = {
        { PRIVILEGED, "privileged" },
        { "{'process': {'capabilities': {'bounding': ['CAP_SYS_PTRACE']}}}", "CAP_SYS_PTRACE" },
        { "{'linux': {'devices': [{'path': '/dev/fuse'}]}}", "/dev/fuse" },
        { "{'hooks': {'prestart': [{'path': '/bin/nvidia-container-runtime-hook'}]}}", "GPU" },
        { "{'hooks': {'poststop': [{'path': '/bin/own'}]}}", "/bin/own" },
        { NAMESPACES(PRIVATE), "host's network" },
        { NAMESPACES("{'type': 'network', 'path': '/run/docker/netns/default'}," PRIVATE),
          "host's network" },
        { NAMESPACES("{'type': 'network'}, {'type': 'ipc'}, {'type': 'uts'}"), "host's pid" },
        { "{'linux': {'namespaces': [{'type': 'user'}]}}", "user namespace" },
        { "{'process': {'user': {'additionalGids': [999]}}}", "999" },
        { "{'process': {'env': ['DB_PASSWORD=x']}}", "DB_PASSWORD" },
        { "{'linux': {'seccomp!': null}}", "seccomp" },
        { "{'linux': {'sysctl': {'kernel.shmmax': '1'}}}", "kernel.shmmax" },
        { "{'linux': {'resources': {'memory': {'limit': 4294967296}}}}", "4GiB to 2GiB" },
        { "{'annotations': {'dev.gvisor.flag.host-uds': 'all'}}", "host-uds" },
        { "{'annotations': {'runmoat.profile': 'agent'}}", "runmoat.profile" },
        { "{'annotations': {'runmoat.time': '2h'}}", "limits.time" },
        { "{'hostname': 'a\\nb'}", "hostname" },
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        rewrite("docker", "default", cases[i][0]);
        assert_one_notice(cases[i][1]);
        assert_int_equal(try_rewrite("docker", "strict", cases[i][0]), -EPERM);
    }
}

static const char *id_maps(const char *uids)
{
    return arena_printf(&arena,
                        "{'linux': {'namespaces': [{'type': 'user'}], 'uidMappings': [%s], "
                        "'gidMappings': [" RANGE(0, 7000, 70000) "]}}",
                        uids);
}

TEST(a_user_namespace_is_kept_with_room_for_who_stands_in_for_root)
{
    rewrite("docker", "strict", id_maps(RANGE(0, 5000, 10) "," RANGE(10, 9000, 10)));
    assert_int_equal(id_on_host(&plan.uids, 9), 5009);
    assert_int_equal(id_on_host(&plan.uids, 10), 9000);
    assert_int_equal(id_on_host(&plan.uids, 20), ID_UNMAPPED);
    assert_int_equal(id_on_host(&plan.uids, 65534), 65534);
    assert_int_equal(id_on_host(&plan.gids, 65534), 72534);
    rewrite("docker", "agent", id_maps(RANGE(0, 5000, 10)));
    assert_int_equal(id_on_host(&plan.uids, 65534), ID_UNMAPPED);
    rewrite("member", "default", id_maps(RANGE(0, 5000, 10)));
    assert_one_notice("user namespace");
    assert_int_equal(id_on_host(&plan.uids, 9), 9);
}

TEST(a_bad_id_map_is_refused)
{
    static const char *const cases[][2] = {
        { RANGE(0, 5000, 10) "," RANGE(65534, 0, 1), "uidMappings[1] gives the host's id 0" },
        { RANGE(0, 5000, 10) "," RANGE(9, 6000, 1), "overlaps" },
        { RANGE(0, 5000, 10) "," RANGE(10, 5009, 1), "overlaps" },
        { RANGE(0, 5000, 0), "is empty" },
        { RANGE(0, 4294967290, 10), "past the highest" },
        { RANGE(0, 5000, 4294967297), "past the highest" },
        { RANGE(1, 5000, 70000), "must map id 0" },
        { "", "must map id 0" },
        { RANGE(0, 65530, 10), "must map id 65534" },
        { RANGE(0, -1, 10), "hostID" },
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_int_equal(try_rewrite("docker", "default", id_maps(cases[i][0])), -EINVAL);
        assert_contains(err.text, cases[i][1]);
    }
}

TEST(a_refusal_gives_every_reason)
{
    assert_int_equal(try_rewrite("greedy", "strict", "{}"), -EPERM);
    for (const struct change *change = plan.changes; change; change = change->next)
        if (change->asked)
            assert_contains(err.text, change->message);
    assert_contains(err.text, "API_KEY");
}

TEST(bad_specs_are_errors_that_name_the_key)
{
    static const char *const cases[][2] = {
        { "{'Hooks': {}}", "\"Hooks\" differs from hooks" },
        { "{'hoo\\u212as': {}}", "only in case" },
        { "{'process': {'user': {'UID': 0}}}", "process.user.uid" },
        { "{'process': {'user': {'uid': 4294967296}}}", "process.user.uid" },
        { "{'process': {'user': {'gid': 4294967295}}}", "process.user.gid" },
        { "{'process': {'user': {'uid': '1'}}}", "process.user.uid" },
        { "{'process': {'args': [1]}}", "process.args[1]" },
        { "{'process': {'args!': []}}", "process.args" },
        { "{'process': {'cwd': 'app'}}", "process.cwd" },
        { "{'process': {'env': ['hunter2']}}", "process.env[3]" },
        { "{'process!': null}", "process is missing" },
        { "{'mounts': [{}]}", "destination is missing" },
        { "{'ociVersion': '2.0'}", "ociVersion" },
        { "{'annotations': {'a': 1}}", "annotations" },
        { "{'annotations': {'runmoat.time': 'soon'}}", "runmoat.time" },
        { "{'annotations': {'runmoat.output': '0'}}", "runmoat.output" },
        { "{'annotations': {'" CRI "container-type': 'container'}}", "only containerd" },
        { "{'linux': {'resources': {'cpu': {'cpus': '0\\n'}}}}", "cpu.cpus" },
        { "{'linux': {'namespaces': [{'type': 'network'}]}}", "twice" },
        { NAMESPACES("{'type': 'network', 'path': '/proc/9/ns/net'}"), "another container" },
        { "{'root': {'path': '/'}}", "host's root" },
        { "{'root': {'path': '/var'}}", "protected" },
        { "{'root': {'path': '/etc/kubernetes/pki'}}", "is in /etc/kubernetes" },
        { "{'root': {'path': '/proc/1'}}", "is in /proc" },
        { "{'root': {'path': '/srv/engine'}}", "docker.sock" },
        { "{'root': {'path': 'absent'}}", "cannot open the root" },
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_int_equal(try_rewrite("docker", "default", cases[i][0]), -EINVAL);
        assert_contains(err.text, cases[i][1]);
    }
    assert_int_equal(
        try_rewrite("member", "default", "{'annotations': {'" CRI "sandbox-id': '../x'}}"),
        -EINVAL);
    assert_int_equal(
        try_rewrite("pause", "default", "{'annotations': {'" CRI "sandbox-id': 'other'}}"),
        -EINVAL);
}

TEST(only_dockers_own_network_hook_is_kept)
{
    rewrite("docker", "default", "{}");
    assert_string_equal(plan.network_hook->path, "/proc/60/exe");
    rewrite("docker", "default", NAMESPACES(PRIVATE));
    assert_null(plan.network_hook);
    rewrite("ctr", "default",
            "{'hooks': {'prestart': [{'path': '/proc/1/exe', 'args': ['libnetwork-setkey']}]}}");
    assert_null(plan.network_hook);
}

TEST(a_path_to_the_hosts_network_is_not_joined)
{
    rewrite("podman", "default", "{}");
    assert_string_equal(plan.network_path, "/run/netns/netns-1");
    rewrite("podman", "default", NAMESPACES("{'type': 'network', 'path': '/proc/1/ns/net'}"));
    assert_true(plan.host_network && !plan.network_path);
}

TEST(root_keeps_only_what_both_profile_and_caller_give)
{
    rewrite("docker", "agent", "{}");
    assert_contains(show_process("capabilities"),
                    "'bounding':['CAP_CHOWN','CAP_KILL','CAP_SETUID']");
    assert_true(plan.uid == 0 && plan.writable_root);
    rewrite("docker", "agent", "{'process': {'user': {'uid': 1000}}, 'root': {'readonly': true}}");
    assert_null(strstr(show_process("capabilities"), "CAP_"));
    assert_false(plan.writable_root);
}

TEST(the_launcher_comes_first_and_serves_as_init)
{
    rewrite("greedy", "default", "{}");
    assert_contains(show_process("args"), "['/.runmoat/launcher','--init','--','curl','-u','a:b',");
    assert_string_equal(plan.command[2], "***");
    rewrite("docker", "default", "{'process': {'args!': ['/dev/init', '--', 'sh']}}");
    assert_contains(show_process("args"), "launcher','--','/dev/init'");
    rewrite("docker", "default", "{'process': {'args!': ['sleep']}}");
    assert_contains(show_process("args"), "launcher','--init','--','sleep'");
}

TEST(limits_only_narrow)
{
    rewrite("greedy", "default", "{}");
    assert_true(plan.limits.memory == 2 * GIB && plan.limits.cpus == 1000000);
    assert_true(plan.limits.processes == 256 && plan.limits.output == 10 * MIB);
    assert_true(plan.limits.time == 300 * USEC_PER_SEC);
    rewrite("ctr", "default",
            "{'linux': {'resources': {'cpu': {'quota': 25000, 'period': 50000}, 'pids': {'limit': "
            "9}}}}");
    assert_int_equal(plan.limits.cpus, 500000);
    assert_string_equal(show_process("rlimits"), "[{'type':'RLIMIT_NPROC','soft':9,'hard':9},"
                                                 "{'type':'RLIMIT_NOFILE','soft':1024,'hard':1024},"
                                                 "{'type':'RLIMIT_CORE','soft':0,'hard':0}]");
    rewrite("pause", "default",
            "{'annotations': {'" CRI "sandbox-memory': '1073741824', '" CRI
            "sandbox-cpu-quota': '20000'}}");
    assert_true(plan.limits.memory == GIB && plan.limits.cpus == 200000);
}

TEST(an_update_changes_only_what_it_names)
{
    struct limits limits = { .memory = MIB, .cpus = 500000, .processes = 7 };
    struct update_plan new;
    const struct json *update = parse("{'memory': {'limit': 9999999999}, 'cpu': {'quota': 0}}");
    assert_int_equal(
        rewrite_update(&arena, update, profile_of("strict"), ROLE_ALONE, &limits, &new, &err),
        -EPERM);
    assert_int_equal(
        rewrite_update(&arena, update, profile_of("default"), ROLE_ALONE, &limits, &new, &err), 0);
    assert_true(new.limits.memory == 2 * GIB &&new.limits.cpus == 500000 &&
                new.limits.processes == 7);
    assert_contains(notices(new.changes), "limits.memory");
}

TEST(variables_follow_the_profile)
{
    const char *patch = "{'process': {'env!': ['A_TOKEN=1', 'EMPTY_TOKEN=', 'X_A=1', 'LANG=C']}}";
    rewrite("docker", "default", patch);
    assert_contains(show_process("env"), "['EMPTY_TOKEN=','X_A=1','LANG=C','PATH=/usr/local/");
    rewrite("docker", "{'env': {'keep': ['A_TOKEN', 'X_A'], 'drop': ['X_*']}}", patch);
    assert_contains(show_process("env"), "['A_TOKEN=1','EMPTY_TOKEN=','LANG=C',");
    rewrite("docker", "{'env': {'pass': 'listed', 'keep': ['X_*']}}", patch);
    assert_contains(show_process("env"), "['X_A=1','LANG=C',");
    rewrite("docker", "strict", "{'process': {'env': ['NODE_VERSION=22', 'DB_PORT=tcp://a:1']}}");
    assert_null(strstr(show_process("env"), "NODE_VERSION"));
    assert_int_equal(try_rewrite("docker", "strict", "{'process': {'env': ['DB_PORT=1']}}"),
                     -EPERM);
}

TEST(only_a_secret_in_a_reachable_sandbox_gets_a_stand_in)
{
    const char *patch = "{'process': {'env!': ['A_TOKEN=a', 'USE_AUTH=True', 'PYTHONPATH=/a', "
                        "'B_TOKEN=a', 'https_proxy=http://a:b@c', 'C_TOKEN=']}}";
    const char *profile =
        "{'network': {'inbound': [80]}, 'env': {'pass': 'listed', 'drop': ['B_*']}}";
    rewrite("docker", profile, patch);
    const char *value = "c2ba0366ff0b5da394f9e2553fffdf22"; /* printf "key A_TOKEN" | sha256sum */
    assert_contains(show_process("env"),
                    arena_printf(&arena, "['A_TOKEN=%s','USE_AUTH=True','PATH=", value));

    /* A container whose state has no key gave none, so its execs get none. */
    struct process_plan exec;
    const struct json *process = parse("{'args': ['id'], 'env': ['A_TOKEN=2']}");
    assert_int_equal(
        rewrite_exec(&arena, process, profile_of(profile), plan.exec_context, &exec, &err), 0);
    assert_contains(show(exec.process), value);
    assert_int_equal(
        rewrite_exec(&arena, process, profile_of(profile), parse("{'home': '/h'}"), &exec, &err),
        0);
    assert_null(strstr(show(exec.process), "A_TOKEN"));
}

TEST(home_is_the_callers_or_the_images_or_ours)
{
    static const char *const cases[][2] = {
        { "{}", "/home/sandbox" },
        { "{'process': {'user': {'uid': 1000}}}", "/home/app" },
        { "{'process': {'user': {'uid': 1}}}", "/home/sandbox" },
        { "{'process': {'env': ['HOME=/srv/me/']}}", "/srv/me" },
        { "{'process': {'env': ['HOME=/']}}", "/home/sandbox" },
        { "{'process': {'env': ['HOME=/trap']}}", "/home/sandbox" },
        { "{'process': {'env': ['HOME=/bin/sh']}}", "/home/sandbox" },
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        rewrite("docker", "default", cases[i][0]);
        assert_string_equal(plan.home, cases[i][1]);
    }
}

TEST(an_exec_gets_the_same_policy_and_is_told_only_what_is_new)
{
    rewrite("docker", "default",
            "{'process': {'env': ['OLD_TOKEN=1'], 'user': {'uid': 1000}, 'capabilities': "
            "{'bounding': ['CAP_BPF']}}}");
    const struct json *process = parse(
        "{'args': ['id'], 'env': ['OLD_TOKEN=1', 'NEW_TOKEN=1', 'HOME=/x'], "
        "'user': {'uid': 0, 'additionalGids': [5]}, 'capabilities': {'bounding': ['CAP_BPF']}}");
    struct process_plan exec;
    assert_int_equal(rewrite_exec(&arena, process, profile_of("default"),
                                  parse(show(plan.exec_context)), &exec, &err),
                     0);
    assert_contains(notices(exec.changes), "NEW_TOKEN");
    assert_contains(notices(exec.changes), "user 0");
    assert_null(strstr(notices(exec.changes), "OLD_TOKEN"));
    assert_null(strstr(notices(exec.changes), "CAP_"));
    assert_null(strstr(show(exec.process), "TOKEN"));
    assert_contains(show(exec.process), "'bounding':[]");
    assert_contains(show(exec.process), "HOME=/home/app");
    assert_contains(show(exec.process), show_process("rlimits"));
    assert_int_equal(exec.uid, 65534);
}

TEST(variables_and_changes_are_bounded)
{
    BUFFER(list);
    for (int i = 0; i < 9000; i++)
        buffer_printf(&list, "'V%d_TOKEN=1',", i);
    const char *patch = arena_printf(&arena, "{'process': {'env': [%s 'A=1']}}", list.data);
    assert_int_equal(try_rewrite("docker", "strict", patch), -EPERM);
    assert_contains(err.text, " more");
    assert_in_range(strlen(notices(plan.changes)), 1000, 20000);
    assert_null(strstr(show_process("env"), "TOKEN"));
    patch = arena_printf(&arena, "{'process': {'env': [%s %s 'A=1']}}", list.data, list.data);
    assert_int_equal(try_rewrite("docker", "default", patch), -E2BIG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plain_container_of_any_engine_passes_strict_in_silence),
        cmocka_unit_test(each_request_gets_one_line_and_is_refused_by_strict),
        cmocka_unit_test(a_user_namespace_is_kept_with_room_for_who_stands_in_for_root),
        cmocka_unit_test(a_bad_id_map_is_refused),
        cmocka_unit_test(a_refusal_gives_every_reason),
        cmocka_unit_test(bad_specs_are_errors_that_name_the_key),
        cmocka_unit_test(only_dockers_own_network_hook_is_kept),
        cmocka_unit_test(a_path_to_the_hosts_network_is_not_joined),
        cmocka_unit_test(root_keeps_only_what_both_profile_and_caller_give),
        cmocka_unit_test(the_launcher_comes_first_and_serves_as_init),
        cmocka_unit_test(limits_only_narrow),
        cmocka_unit_test(an_update_changes_only_what_it_names),
        cmocka_unit_test(variables_follow_the_profile),
        cmocka_unit_test(only_a_secret_in_a_reachable_sandbox_gets_a_stand_in),
        cmocka_unit_test(home_is_the_callers_or_the_images_or_ours),
        cmocka_unit_test(an_exec_gets_the_same_policy_and_is_told_only_what_is_new),
        cmocka_unit_test(variables_and_changes_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, free_arena);
}
