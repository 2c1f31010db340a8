#include "test/unit/rewriting.h"

#define BIND(source, destination) \
    "{'type': 'bind', 'source': '" source "', 'destination': '" destination "'}"
#define TMPFS(destination) "{'type': 'tmpfs', 'destination': '" destination "'}"
#define MOUNTS(list) "{'mounts': [" list "]}"
#define READABLE "{'mounts': {'allow': ['/srv', '/var', '/run', '/proc']}}"
#define WRITABLE(source) "{'mounts': {'allow': [{'source': '" source "', 'write': true}]}}"

static const struct planned_mount *planned(const char *destination)
{
    for (size_t i = 0; i < plan.mount_count; i++)
        if (text_is(plan.mounts[i].destination, destination))
            return &plan.mounts[i];
    return NULL;
}

static void assert_planned(const char *destination, enum mount_kind kind, bool write)
{
    const struct planned_mount *mount = planned(destination);
    if (!mount || mount->kind != kind || mount->write != write)
        fail_msg("%s is not planned as expected: %s", destination, notices(plan.changes));
}

static void mount_data(const char *engine, const char *profile, const char *source)
{
    rewrite(engine, profile, arena_printf(&arena, MOUNTS(BIND("%s", "/data")), source));
}

static const char *destinations(void)
{
    const char *text = "";
    JSON_FOREACH(mount, json_get(plan.spec, "mounts"))
        text = arena_printf(&arena, "%s %s", text, json_get_string(mount, "destination"));
    return text_after(text, " /proc /sys /dev /.runmoat ");
}

TEST(scratch_takes_as_few_binds_as_it_can)
{
    const char *patch = "{'process': {'cwd': '/workspace/app'}}";
    rewrite("docker", "default", patch);
    assert_string_equal(destinations(), "/dev/shm /home/sandbox /tmp /var/tmp /workspace");
    assert_planned("/workspace/app", MOUNT_SCRATCH, true);
    rewrite("docker", "agent", patch);
    assert_string_equal(destinations(), "/dev/shm /tmp");
    rewrite("pause", "default", "{}");
    assert_string_equal(destinations(), "/tmp");
    assert_int_equal(plan.mount_count, 0);
}

TEST(a_tmpfs_and_an_images_volume_are_scratch)
{
    rewrite(
        "docker", "strict",
        MOUNTS(TMPFS("/var/run/x") "," BIND("/var/lib/docker/volumes/" FAKE_ID "/_data", "/data")));
    assert_planned("/run/x", MOUNT_SCRATCH, true);
    assert_planned("/data", MOUNT_SCRATCH, true);
}

TEST(an_allowed_path_is_writable_only_if_rule_and_caller_agree)
{
    mount_data("docker", "default", "/srv/tasks");
    assert_one_notice("dropped mount /data: /srv/tasks is a host path (an operator can list");
    mount_data("docker", READABLE, "/srv/tasks");
    assert_planned("/data", MOUNT_HOST, false);
    assert_one_notice("read-only");
    mount_data("docker", WRITABLE("/srv"), "/srv/tasks");
    assert_planned("/data", MOUNT_HOST, true);
    rewrite(
        "docker", WRITABLE("/srv"),
        MOUNTS("{'source': '/srv/tasks', 'destination': '/data', 'options': ['rbind', 'rro']}"));
    assert_planned("/data", MOUNT_HOST, false);

    const char *nested =
        "{'mounts': {'allow': [{'source': '/srv', 'write': true}, '/srv/tasks/a']}}";
    mount_data("docker", nested, "/srv/tasks/b");
    assert_planned("/data", MOUNT_HOST, true);
    mount_data("docker", nested, "/srv/tasks");
    assert_planned("/data", MOUNT_HOST, false);
}

TEST(some_sources_pass_under_no_rule)
{
    static const char *const cases[][2] = {
        { "/srv-private", "host path" },
        { "/srv/../home", "host path" },
        { "/srv/tasks/link", "/home/me is a host path" },
        { "/srv/tasks/app.sock", "socket" },
        { "/srv/tasks/disk", "device" },
        { "/srv/engine", "docker.sock" },
        { "/srv/tasks/run", "protected" },
        { "/", "host's root" },
        { "/var/lib", "protected" },
        { "/var/lib/docker/containers", "protected" },
        { "/var/lib/docker/overlay2/x/volumes/a/_data", "protected" },
        { "/var/lib/docker/volumes/bound/_data", "another host path" },
        { "/var/lib/docker/volumes/bound/_data/volumes/a/_data", "another host path" },
        { "/proc/1", "protected" },
        { FAKE_VOLUMES "configmap/config", "protected" },
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        mount_data("docker", READABLE, cases[i][0]);
        assert_null(planned("/data"));
        assert_one_notice(cases[i][1]);
    }
    assert_int_equal(try_rewrite("docker", READABLE, MOUNTS(BIND("/srv/absent", "/a"))), -EINVAL);
}

TEST(a_named_volume_is_judged_by_what_is_behind_it)
{
    mount_data("docker", WRITABLE("/var/lib/docker/volumes"), "/var/lib/docker/volumes/own/_data");
    assert_planned("/data", MOUNT_HOST, true);
    mount_data("docker", WRITABLE("/var/lib/docker/volumes/bound/_data"),
               "/var/lib/docker/volumes/bound/_data");
    assert_null(planned("/data"));
    mount_data("docker", WRITABLE("/home"), "/var/lib/docker/volumes/bound/_data");
    assert_planned("/data", MOUNT_HOST, true);
}

TEST(nothing_covers_the_launcher_or_the_kernels_directories)
{
    static const char *const places[] = { "/",
                                          "/.runmoat",
                                          "/x/../.runmoat/launcher",
                                          "/trap/launcher",
                                          "/proc/self",
                                          "/sys/fs",
                                          "/dev/null",
                                          "/dev/shm/x" };
    for (size_t i = 0; i < LENGTH(places); i++) {
        rewrite("docker", READABLE, arena_printf(&arena, MOUNTS(BIND("/srv/a", "%s")), places[i]));
        assert_string_equal(destinations(), "/dev/shm /home/sandbox /tmp /var/tmp /workspace");
        assert_one_notice("dropped mount");
    }
}

TEST(a_mount_inside_another_passes_only_where_no_link_can_be)
{
    rewrite("docker", READABLE,
            MOUNTS(BIND("/srv/tasks", "/data") "," TMPFS("/data/cache") "," TMPFS("/data/link/x")));
    assert_true(planned("/data/cache")->bound);
    assert_null(planned("/data/link/x"));
    rewrite("docker", WRITABLE("/srv"),
            MOUNTS(BIND("/srv/tasks", "/data") "," TMPFS("/data/cache")));
    assert_one_notice("inside the mount /data");
    rewrite("member", "default",
            MOUNTS(BIND(FAKE_VOLUMES "configmap/config",
                        "/data/config") "," BIND(FAKE_VOLUMES "empty-dir/work", "/data")));
    assert_null(planned("/data/config"));
}

TEST(only_the_engines_own_name_files_are_reported)
{
    rewrite("docker", "default", "{}");
    assert_string_equal(plan.hosts_source, "/var/lib/docker/containers/" FAKE_ID "/hosts");
    rewrite("ctr", READABLE, MOUNTS(BIND("/srv/hosts", "/etc/hosts")));
    assert_null(plan.hosts_source);
    assert_null(planned("/etc/hosts"));
    assert_one_notice("/etc/hosts");
}

TEST(a_pods_volumes_pass_by_kind)
{
    static const struct {
        const char *source, *key; /* the key in "mounts" that it needs, if any */
        bool write;
    } cases[] = {
        { FAKE_VOLUMES "configmap/config" },
        { FAKE_VOLUMES "downward-api/labels" },
        { FAKE_POD "/volume-subpaths/config/app/0" },
        { FAKE_VOLUMES "secret/keys", "secret_volumes" },
        { FAKE_VOLUMES "projected/kube-api-access-own", "secret_volumes" },
        { FAKE_POD "/volume-subpaths/keys/app/2", "secret_volumes" },
        { FAKE_VOLUMES "csi/pv/mount", "persistent_volumes", true },
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        mount_data("member", "default", cases[i].source);
        if (cases[i].key) {
            assert_null(planned("/data"));
            assert_one_notice(cases[i].key);
            mount_data("member", arena_printf(&arena, "{'mounts': {'%s': true}}", cases[i].key),
                       cases[i].source);
        }
        assert_planned("/data", MOUNT_HOST, cases[i].write);
    }
    assert_planned("/dev/termination-log", MOUNT_TERMINATION_LOG, true);
    assert_null(planned("/run/secrets/kubernetes.io/serviceaccount"));
    rewrite("member", "{'mounts': {'service_account_token': true}}", "{}");
    assert_planned("/run/secrets/kubernetes.io/serviceaccount", MOUNT_HOST, false);
}

TEST(a_path_that_only_looks_like_the_pods_is_dropped)
{
    static const char *const sources[] = {
        "/var/lib/kubelet/pods/another/volumes/kubernetes.io~configmap/config",
        FAKE_VOLUMES "configmap",
        FAKE_POD "/volume-subpaths/config/app/1",
        FAKE_POD "/containers/app/link",
    };
    for (size_t i = 0; i < LENGTH(sources); i++) {
        mount_data("member", "default", sources[i]);
        assert_null(planned("/data"));
    }
    mount_data("member", WRITABLE("/home"), sources[2]);
    assert_planned("/data", MOUNT_HOST, true);
}

TEST(an_empty_dir_is_shared_by_name)
{
    mount_data("member", "strict", FAKE_VOLUMES "empty-dir/work");
    assert_planned("/data", MOUNT_SHARED, true);
    assert_string_equal(planned("/data")->name, "volume-work");
    mount_data("member", "default", FAKE_POD "/volume-subpaths/work/app/3");
    assert_contains(planned("/data")->name, "subpath-work-");
    assert_one_notice("subPath");
}

TEST(mounts_are_bounded)
{
    BUFFER(list);
    for (int i = 0; i < 100; i++)
        buffer_printf(&list, TMPFS("/m%d") ",", i);
    const char *patch = arena_printf(&arena, MOUNTS("%s" TMPFS("/m")), list.data);
    assert_int_equal(try_rewrite("docker", "default", patch), -E2BIG);
}

TEST(no_mount_or_root_holds_a_file_of_the_profiles_secrets)
{
    static const char *const holders[] = {
        "'brokers': [{'name': 'b', 'upstream': 'https://a.com', 'allow': ['GET /'], "
        "'header': 'X', 'secret_file': '/srv/keys/a'}]",
        "'network': {'proxy': {'credentials_file': '/srv/keys/a'}}",
    };
    for (size_t i = 0; i < LENGTH(holders); i++) {
        const char *profile =
            arena_printf(&arena, "{'mounts': {'allow': ['/srv']}, %s}", holders[i]);
        mount_data("docker", profile, "/srv/keys");
        assert_one_notice("/srv/keys holds /srv/keys/a, which is protected");
        mount_data("docker", profile, "/srv/keys/a");
        assert_null(planned("/data"));
        mount_data("docker", profile, "/srv/keys/b");
        assert_planned("/data", MOUNT_HOST, false);
        assert_int_equal(try_rewrite("ctr", profile, "{'root': {'path': '/srv/keys'}}"), -EINVAL);
    }
}

TEST(a_moved_podman_store_is_protected_whatever_the_caller_claims)
{
    mount_data("ctr", READABLE, "/srv/store/overlay");
    assert_planned("/data", MOUNT_HOST, false);
    bundle_path = "/srv/store/overlay-containers/" FAKE_ID "/userdata";
    mount_data("ctr", READABLE, "/srv/store/overlay");
    bundle_path = NULL;
    assert_one_notice("is in /srv/store, which is protected");
}

static void only_the_pods_own_image_volumes_pass(UNUSED void **state)
{
    static const struct {
        const char *source;
        bool passes;
    } cases[] = {
        { FAKE_IMAGES FAKE_SANDBOX "/mounted", true },
        { FAKE_IMAGES FAKE_SANDBOX "/mounted/part", true },
        { FAKE_IMAGES FAKE_SANDBOX "/plain" },
        { FAKE_IMAGES FAKE_SANDBOX },
        { FAKE_IMAGES FAKE_ID "/mounted" },
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        rewrite(
            "member", "default",
            arena_printf(&arena,
                         "{'mounts': [{'destination': '/tools', 'type': 'bind', 'source': '%s'}]}",
                         cases[i].source));
        const struct planned_mount *mount = plan_find_base(&plan, "/tools");
        assert_int_equal(mount != NULL, cases[i].passes);
        if (mount)
            assert_false(mount->write);
        else
            assert_one_notice("dropped mount /tools");
    }
}

static void a_pod_keeps_its_groups_and_an_exec_gains_none(UNUSED void **state)
{
    rewrite("member", "default", "{'process': {'user': {'additionalGids': [2000]}}}");
    assert_string_equal(show_process("user"), "{'uid':65534,'gid':65534,'additionalGids':[2000]}");
    struct process_plan exec;
    const char *process = "{'args': ['id'], 'user': {'additionalGids': [0, 6, 2000]}}";
    assert_int_equal(
        rewrite_exec(&arena, parse(process), profile_of("default"), plan.exec_context, &exec, &err),
        0);
    assert_string_equal(show(json_get(json_get(exec.process, "user"), "additionalGids")), "[2000]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scratch_takes_as_few_binds_as_it_can),
        cmocka_unit_test(a_tmpfs_and_an_images_volume_are_scratch),
        cmocka_unit_test(an_allowed_path_is_writable_only_if_rule_and_caller_agree),
        cmocka_unit_test(some_sources_pass_under_no_rule),
        cmocka_unit_test(a_named_volume_is_judged_by_what_is_behind_it),
        cmocka_unit_test(nothing_covers_the_launcher_or_the_kernels_directories),
        cmocka_unit_test(a_mount_inside_another_passes_only_where_no_link_can_be),
        cmocka_unit_test(only_the_engines_own_name_files_are_reported),
        cmocka_unit_test(a_pods_volumes_pass_by_kind),
        cmocka_unit_test(a_path_that_only_looks_like_the_pods_is_dropped),
        cmocka_unit_test(an_empty_dir_is_shared_by_name),
        cmocka_unit_test(mounts_are_bounded),
        cmocka_unit_test(no_mount_or_root_holds_a_file_of_the_profiles_secrets),
        cmocka_unit_test(a_moved_podman_store_is_protected_whatever_the_caller_claims),
        cmocka_unit_test(only_the_pods_own_image_volumes_pass),
        cmocka_unit_test(a_pod_keeps_its_groups_and_an_exec_gains_none),
    };
    return cmocka_run_group_tests(tests, NULL, free_arena);
}
