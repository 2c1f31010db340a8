/* The gate for pip and uv: a PEP 503 index, made from the mirror's own pages. */
#include <string.h>

#include "base/text.h"
#include "gateway/brokers/download.h"
#include "gateway/brokers/gate.h"
#include "gateway/brokers/index_page.h"
#include "gateway/brokers/mask.h"
#include "gateway/monitor.h"
#include "gateway/report.h"
#include "profiles/url_path.h"

/* HTML first, since it is read with less memory. */
#define PAGE_TYPES \
    "text/html, application/vnd.pypi.simple.v1+html, application/vnd.pypi.simple.v1+json;q=0.5"
enum {
    OFFERS_MAX = 512 /* for each project */
};

struct offered_file {
    struct index_link link;
    const struct project *project;
    struct offered_file *next;
};

struct project {
    const char *name;
    struct pin *pins;
    struct arena arena;
    struct offered_file *offers; /* from the mirror's page, when it was last read */
    bool left_upstream;          /* on the way to that page, so its links get no secret */
    bool is_cut;                 /* that page had more than OFFERS_MAX */
    bool cut_was_reported;
    struct project *next;
};

static struct project *find_project(struct project *project, const char *name)
{
    while (project && !text_is(project->name, name))
        project = project->next;
    return project;
}

struct project *python_gate_projects(struct arena *arena, struct pin *pins)
{
    struct project *projects = NULL;
    while (pins) {
        struct pin *pin = pins;
        pins = pin->next;
        struct project *project = find_project(projects, pin->project);
        if (!project) {
            project = arena_new(arena, struct project);
            *project = (struct project){ pin->project, .next = projects };
            projects = project;
        }
        pin->next = project->pins;
        project->pins = pin;
    }
    return projects;
}

static bool has_version(const char *file, const char *version)
{
    for (const char *dash = file; (dash = strchr(dash, '-')); dash++) {
        const char *rest = text_after(dash + 1, version);
        if (rest && (rest[0] == '-' || text_after(rest, ".tar") || text_is(rest, ".zip")))
            return true;
    }
    return false;
}

/* By its hash if that is known. Otherwise its version makes it worth a try. */
static bool is_pinned(const struct project *project, const char *file, const char *sha256)
{
    for (const struct pin *pin = project->pins; pin; pin = pin->next)
        if (sha256 ? text_is(pin->sha256, sha256) : has_version(file, pin->version))
            return true;
    return false;
}

static void keep_offer(struct project *project, const struct index_link *link)
{
    struct arena *arena = &project->arena;
    struct offered_file *offer = arena_new(arena, struct offered_file);
    *offer = (struct offered_file){ { link->url, arena_strdup(arena, link->file) },
                                    project,
                                    project->offers };
    offer->link.url.rest.data =
        (uint8_t *)arena_copy(arena, link->url.rest.data, link->url.rest.size);
    if (link->sha256)
        offer->link.sha256 = arena_strdup(arena, link->sha256);
    if (link->requires_python)
        offer->link.requires_python = arena_strdup(arena, link->requires_python);
    project->offers = offer;
}

static void forget_offers(struct project *project)
{
    arena_free(&project->arena);
    project->offers = NULL;
    project->is_cut = false;
}

static void report_cut(const struct broker_call *call, struct project *project)
{
    project->is_cut = true;
    if (project->cut_was_reported)
        return;
    project->cut_was_reported = true;
    monitor_send_text("notice", "text",
                      arena_printf(call->arena,
                                   "%s offers only the first %d pinned files of %s (an operator "
                                   "can pin fewer in the broker's requirements)",
                                   call->broker->config->name, OFFERS_MAX, project->name));
}

/* An empty page would leave the user to guess why pip finds no version. Other tasks run meanwhile,
 * and the gate's turn keeps them from the offers. */
static int keep_offers(struct broker_call *call, struct project *project, struct index_page *page)
{
    ARENA(scratch);
    struct index_link link;
    size_t links = 0, offers = 0;
    int r;
    forget_offers(project);
    project->left_upstream = call->left_upstream;
    while ((r = index_page_step(page, &scratch, &link, &call->err)) > 0) {
        if ((r = task_share()) < 0) {
            r = fail_code(&call->err, r, "it was not read to its end");
            break;
        }
        links += link.file != NULL;
        if (!link.file || !is_pinned(project, link.file, link.sha256))
            continue;
        if (++offers > OFFERS_MAX) {
            report_cut(call, project);
            break;
        }
        keep_offer(project, &link);
    }
    if (r < 0) {
        forget_offers(project);
        return fail_within(&call->err, r, "the mirror's page");
    }
    if (links == 0)
        return fail(
            &call->err, -EPROTO,
            "the mirror's page links to no file (is the broker's upstream a Python index?)");
    if (offers == 0)
        return call_refuse(call, 404, -ENOENT,
                           "no file on the mirror's page has a pinned version and SHA-256");
    return 0;
}

static int read_page(struct broker_call *call, struct project *project)
{
    ARENA(arena);
    BUFFER(text);
    struct index_page page;
    struct url url = call->broker->config->upstream;
    url.rest = span_of_text(
        arena_printf(call->arena, "%.*s/%s/", (int)url.rest.size, url.rest.data, project->name));
    int r = download_page(call, &url, PAGE_TYPES, &text);
    if (r < 0)
        return r;
    r = index_page_open(&arena, span_of(text.data, text.size), &url, &page, &call->err);
    return r < 0 ? fail_within(&call->err, r, "the mirror's page")
                 : keep_offers(call, project, &page);
}

static int serve_page(struct broker_call *call, struct project *project)
{
    int r = read_page(call, project);
    if (r < 0)
        return r;
    BUFFER(page);
    buffer_append_text(&page, "<!DOCTYPE html>\n<html><body>\n");
    for (const struct offered_file *offer = project->offers; offer; offer = offer->next) {
        const struct index_link *link = &offer->link;
        buffer_printf(&page, "<a href=\"/files/%s/%s%s%s\"", project->name, link->file,
                      link->sha256 ? "#sha256=" : "", link->sha256 ? link->sha256 : "");
        if (link->requires_python)
            buffer_printf(&page, " data-requires-python=\"%s\"", link->requires_python);
        buffer_printf(&page, ">%s</a>\n", link->file);
    }
    buffer_append_text(&page, "</body></html>\n");
    mask_in_place(span_of(call->secret.data, call->secret.size), &page);
    return call_answer_text(call, "text/html", &page);
}

static bool is_offered_hash(const char *sha256, const void *context)
{
    const struct offered_file *offer = context;
    return is_pinned(offer->project, offer->link.file, sha256) &&
           (!offer->link.sha256 || text_is(offer->link.sha256, sha256));
}

static int serve_file(struct broker_call *call, struct project *project, const char *file)
{
    int r = project->offers ? 0 : read_page(call, project);
    if (r < 0)
        return r;
    const struct offered_file *offer = project->offers;
    while (offer && !text_is(offer->link.file, file))
        offer = offer->next;
    if (!offer && project->is_cut)
        return call_refuse(call, 404, DENIED_PACKAGE,
                           "that file is not among the first %d pinned files on the mirror's page",
                           OFFERS_MAX);
    if (!offer)
        return call_refuse(call, 404, DENIED_PACKAGE, "that file is not in the requirements");
    call->left_upstream = project->left_upstream;
    return download_file(
        call, &(struct wanted_file){ offer->link.url, SHA256_IN_HEX, is_offered_hash, offer });
}

int python_gate_serve(struct broker_call *call)
{
    BUFFER(file);
    struct span rest = span_of_text(call->path), name;
    bool is_page = span_accept(&rest, "/simple/");
    if ((!is_page && !span_accept(&rest, "/files/")) || !span_take_field(&rest, '/', &name) ||
        is_page != (rest.size == 0) || !url_decode(rest, &file))
        return call_refuse(call, 404, DENIED, "it is not a project's page or file");

    struct project *project =
        find_project(call->broker->gate->projects, project_normalise(call->arena, name));
    if (!project)
        return call_refuse(call, 404, DENIED_PACKAGE,
                           "that package is not pinned (an operator can add it to the broker's "
                           "requirements)");
    call->rule = "requirements";
    int r = gate_take_turn(call);
    if (r < 0)
        return r;
    return is_page ? serve_page(call, project) : serve_file(call, project, buffer_text(&file));
}
