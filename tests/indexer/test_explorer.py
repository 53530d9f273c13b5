"""The explorer of a real node, in a real browser."""

import re
import shlex
import subprocess
import sys
from urllib.parse import quote

import psycopg
import pytest
from msgspec.structs import replace

from skillauditor import read_skill
from skillauditor.reports import models as reports
from skillauditor.reports.models import Coverage, Dimensions, Finding, Review, Stage, Unexamined
from skillauditor.reports.store import open_report_store
from skillauditor.util.text import parse_hash, to_hex
from skillauditor_deploy.anvil import Anvil
from skillauditor_deploy.local import loopback
from skillauditor_indexer.explorer.escaping import escape_untrusted_html
from skillauditor_pipeline.plugins import load_pipeline
from skillauditor_pipeline.runner import run_audit
from support.browser import (
    DESKTOP_WIDTH,
    PHONE_WIDTH,
    find_overflowing_elements,
    launch_chromium,
    open_page,
)
from support.devnet import Devnet
from support.polling import wait_until
from support.skills import SKILL_FILES, make_skill_hash, write_skill

MARKUP = (
    "\"'></title></pre><script>alert(1)</script><img src=//evil.example/a onerror=alert(2)>"
    "<style>*{display:none}</style><a href=javascript:alert(3)>{{ 7 * 7 }}"
)
INVISIBLE_CHARACTERS = "\x00\x1b\r\x85\u200b\u202e\u2066\u2028\u3164\ufe0f\ufeff\U000e0041"
HOSTILE = INVISIBLE_CHARACTERS + MARKUP + "W" * 5000
PLAIN, SPLIT, REVOKED, VOID, BORROWED, NAMED = (to_hex(make_skill_hash(n)) for n in range(6))


def make_report(directory, files=SKILL_FILES, **changes):
    report = run_audit(
        read_skill(write_skill(directory, files)), {"static": load_pipeline("static")}
    )
    return replace(report, **changes)


def stamp_report(devnet, report, auditor_index=0):
    digest = open_report_store(devnet.config).put(reports.encode_report(report))
    devnet.stamp_skill(
        parse_hash(report.skill_hash), *report.outcome, auditor_index=auditor_index, report=digest
    )
    return digest


def make_hostile_report(directory):
    report = make_report(directory, {**SKILL_FILES, "<img src=x onerror=alert(4)>" + "W" * 200: ""})
    worst = Finding("critical", *[HOSTILE] * 5, 10**18, HOSTILE)
    return replace(
        report,
        skill_name=HOSTILE,
        skill_version=HOSTILE,
        skill_description=HOSTILE,
        recommendation=HOSTILE,
        review=Review("unsafe", 3, HOSTILE),
        findings=(*[Finding("info", "note", "Noted.", "x")] * 150, worst),
        coverage=Coverage(
            (Stage(HOSTILE, True, HOSTILE),), 10**18, (Unexamined(HOSTILE, HOSTILE),)
        ),
        structure=reports.Structure((HOSTILE,), (HOSTILE,), ("https://evil.example/", HOSTILE)),
        pipelines=(reports.PipelineVersion(HOSTILE, HOSTILE),),
    )


class Site:
    """One registry with a skill of every kind, which the tests only read."""

    def __init__(self, devnet):
        self.devnet = devnet
        tidy = make_report(
            devnet.directory / "tidy",
            dimensions=Dimensions(90, 20, 90, 0, None),
            findings=(
                Finding("low", "style", "Writes in place.", "open(path)"),
                Finding("high", "exec", "Runs a script.", "Run\n  it", file="SKILL.md", line=6),
            ),
            review=Review("safe", 91, "Read every line."),
        )
        digest = stamp_report(devnet, tidy)
        self.tidy = tidy.skill_hash
        devnet.register_name(parse_hash(self.tidy), "tidy-table")

        hostile = make_hostile_report(devnet.directory / "hostile")
        stamp_report(devnet, hostile)
        self.hostile = hostile.skill_hash

        disputed = make_report(devnet.directory / "disputed", {"SKILL.md": "Disputed."})
        stamp_report(devnet, replace(disputed, review=Review("unsafe", 10, "It leaks.")))
        stamp_report(
            devnet, replace(disputed, review=Review("safe", 95, "Looks fine.")), auditor_index=1
        )
        self.disputed = disputed.skill_hash

        devnet.stamp_skill(parse_hash(PLAIN))
        devnet.stamp_skill(parse_hash(SPLIT), "review_required", 55, auditor_index=1)
        devnet.stamp_skill(parse_hash(REVOKED))
        devnet.revoke_skill(parse_hash(REVOKED), "malicious")
        devnet.stamp_skill(parse_hash(BORROWED), report=digest)
        devnet.stamp_skill(parse_hash(NAMED))
        devnet.register_name(parse_hash(NAMED), "\u202e\x1b<script>alert(5)</script>")
        devnet.stamp_skill(parse_hash(VOID), auditor_index=2)
        devnet.burn_auditor(2)


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres):
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE explorer")
    with Anvil(31337, block_time=None) as chain, Anvil(31338, block_time=None) as ens_chain:
        explorer_site = Site(Devnet(tmp_path_factory.mktemp("site"), chain, ens_chain))
        with explorer_site.devnet.start_node(f"{postgres.url.rpartition('/')[0]}/explorer") as node:
            explorer_site.node = node
            wait_until(lambda: node.get_json(f"/v1/skills/{NAMED}").get("name"))
            for skill, links in [
                (explorer_site.tidy, 2),
                (explorer_site.hostile, 2),
                (explorer_site.disputed, 4),
            ]:
                url = f"{node.url}/skills/{skill}"
                wait_until(lambda url=url, n=links: loopback.fetch_url(url).count(b"?report=") == n)
            yield explorer_site


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def page(browser, site):
    with open_page(browser, site.node.url) as (browser_page, page_errors):
        yield browser_page
    assert page_errors == []


def get_listed_hashes(page):
    links = page.locator(".skills h2 a").all()
    return [link.get_attribute("href").removeprefix("/skills/") for link in links]


def search_skills(page, query="", **filters):
    page.goto("/")
    page.fill("[name=q]", query)
    for name, value in filters.items():
        page.select_option(f"[name={name}]", value)
    with page.expect_navigation():
        page.click("button")
    return get_listed_hashes(page)


@pytest.mark.parametrize(("width", "scheme"), [(PHONE_WIDTH, "dark"), (DESKTOP_WIDTH, "light")])
def test_pages_escape_hostile_text_without_overflow(browser, site, width, scheme):
    skills = [site.tidy, site.hostile, NAMED, REVOKED, VOID, BORROWED]
    paths = ["/", "/auditors", "/status", *(f"/skills/{skill}" for skill in skills)]
    echoed = quote((INVISIBLE_CHARACTERS + MARKUP).replace("/", ""))
    paths += [f"/?q={echoed}", f"/?verdict={echoed}", f"/skills/{echoed}"]
    with open_page(browser, site.node.url, width, scheme) as (page, page_errors):
        for path in paths:
            response = page.goto(path)
            assert response.status < 500, path
            assert "default-src 'none'" in response.headers["content-security-policy"]
            assert find_overflowing_elements(page) == [], path
            assert page.locator("script, style, [style], [onerror]").count() == 0, path
            assert page.locator("a:not([href^='/'], [href^='?']), [href^='//']").count() == 0
            assert not set(INVISIBLE_CHARACTERS) & set(page.title() + page.text_content("body")), (
                path
            )
    assert page_errors == []


def test_skill_page_shows_hostile_evidence_verbatim(page, site):
    page.goto(f"/skills/{site.hostile}")
    evidence = page.locator("#findings pre").first
    assert MARKUP in evidence.inner_text()
    assert evidence.locator("mark").inner_text().split() == [
        f"U+{ord(c):04X}" for c in INVISIBLE_CHARACTERS
    ]
    assert evidence.locator(".cut").inner_text() == f"… {len(HOSTILE) - 1000:,} more"
    assert "And 51 more" in page.inner_text("#findings")
    assert "Failed" in page.inner_text("#coverage")
    page.goto(f"/skills/{NAMED}")
    assert page.inner_text("h1") == "U+202E U+001B<script>alert(5)</script>"


def test_content_security_policy_blocks_and_reports_script(browser, site):
    with open_page(browser, site.node.url) as (page, page_errors):
        page.goto("/")
        with page.expect_console_message(lambda message: message.text.startswith("violated")):
            page.evaluate(
                """document.body.append(Object.assign(
                    document.createElement("script"), {text: "window.ran = true"}))"""
            )
        assert page.evaluate("window.ran") is None
    assert "violated script-src-elem" in page_errors


def test_skill_page_starts_with_api_status(page, site):
    cases = [
        (site.tidy, "verified", "Verified"),
        (SPLIT, "review", "Needs review"),
        (site.disputed, "unsafe", "Unsafe"),
        (REVOKED, "revoked", "Revoked"),
        (VOID, "unknown", "Unknown"),
    ]
    for skill, status, expected_label in cases:
        assert site.node.get_json(f"/v1/skills/{skill}")["status"] == status
        page.goto(f"/skills/{skill}")
        assert page.inner_text("main").startswith(expected_label)
    assert "Void: key burned" in page.inner_text("#history")


def test_skill_page_inverts_risks_and_marks_unmeasured_dimensions(page, site):
    page.goto(f"/skills/{site.tidy}")
    rows = {row.inner_text().split("\n")[0]: row for row in page.locator("#dimensions li").all()}
    for label, tone, fraction in [
        ("Intent clarity", "good", 0.9),
        ("Scope adherence", "bad", 0.2),
        ("Exfiltration risk", "bad", 0.9),
        ("Injection risk", "good", 0),
    ]:
        bar = rows[label].locator("svg")
        assert bar.get_attribute("class") == f"bar {tone}"
        drawn_fraction = bar.evaluate("bar => bar.firstChild.getBBox().width / bar.clientWidth")
        assert drawn_fraction == pytest.approx(fraction, abs=0.01)
    assert "Not measured" in rows["Consistency"].inner_text()
    assert rows["Consistency"].locator("svg").count() == 0


def test_skill_page_shows_report(page, site):
    page.goto(f"/skills/{site.tidy}")
    assert page.locator("#findings pre").all_inner_texts() == ["Run\n  it", "open(path)"]
    assert page.inner_text("figcaption") == "SKILL.md:6"
    assert "Read every line." in page.inner_text("#review")
    assert "2 of 2 files examined" in page.inner_text("#coverage")
    assert page.locator("#files li .raw").all_inner_texts() == list(SKILL_FILES)
    assert page.inner_text("#ens") == site.node.get_json(f"/v1/skills/{site.tidy}")["ensSubname"]
    image, link = re.findall(r"\((.*?)\)", page.inner_text("#badge pre"))
    assert b"verified 91" in loopback.fetch_url(image)
    assert link == page.url


def test_pages_describe_approvals_before_trust_level(page, site):
    page.goto(f"/skills/{PLAIN}")
    assert "approved by 1 auditor (thiqah)" in page.inner_text(".pairs")
    page.goto("/")
    assert "approved by 1 or 2 auditors (thiqah)" in page.inner_text(".skills")


def test_skill_page_commands_succeed(page, site, command):
    page.goto(f"/skills/{site.tidy}")
    by_path, by_hash = page.locator("#verify pre").all_inner_texts()
    for line in (by_path.replace("path/to/skill", "tidy"), by_hash):
        config = ("--config", site.devnet.config_path)
        result = command(*shlex.split(line)[1:], *config, cwd=site.devnet.directory)
        assert result.code == 0, result


def test_skill_page_shows_worst_report_and_links_others(page, site):
    page.goto(f"/skills/{site.disputed}")
    assert "It leaks." in page.inner_text("#review")
    with page.expect_navigation():
        page.locator("#stamps").get_by_text("Report").last.click()
    assert "Looks fine." in page.inner_text("#review")
    assert "The worst of them sets the status" in page.inner_text("#report")
    assert page.inner_text("#status strong") == "Unsafe"


def test_skill_page_omits_report_about_other_skill(page, site):
    page.goto(f"/skills/{BORROWED}")
    assert "No report to show" in page.inner_text("#report")
    assert "tidy" not in page.inner_text("main")


def test_skill_list_applies_search_and_filters(page, site):
    assert search_skills(page, "markdown tables") == [site.tidy]
    assert search_skills(page, site.node.get_json(f"/v1/skills/{site.tidy}")["ensSubname"]) == [
        site.tidy
    ]
    assert search_skills(page, verdict="review_required") == [SPLIT]
    assert search_skills(page, trust="kadhdhab") == [REVOKED]
    assert search_skills(page, auditor=site.devnet.auditors[1], verdict="unsafe") == [site.disputed]
    assert page.input_value("[name=auditor]") == site.devnet.auditors[1]
    assert search_skills(page, "nothing like it") == []
    assert "No skill matches" in page.inner_text("main")
    search_skills(page, f" {VOID[2:].upper()} ")
    assert page.url.endswith(f"/skills/{VOID}")


def test_skill_list_pagination_keeps_filters(page, site):
    safe = [skill["hash"] for skill in site.node.get_json("/v1/skills?verdict=safe")["skills"]]
    page.goto("/?verdict=safe&limit=3")
    assert (get_listed_hashes(page), page.locator("[rel=prev]").count()) == (safe[:3], 0)
    with page.expect_navigation():
        page.click("[rel=next]")
    assert (get_listed_hashes(page), page.locator("[rel=next]").count()) == (safe[3:], 0)
    assert "Page 2 of 2" in page.inner_text(".pages")
    page.goto("/?page=99")
    assert "The list ends before this page" in page.inner_text("main")


def test_auditor_page_links_to_skills(page, site):
    page.goto("/auditors")
    assert "Burned" in page.inner_text(f"[id='{site.devnet.auditors[2]}']")
    with page.expect_navigation():
        page.locator(f"[id='{site.devnet.auditors[1]}']").get_by_text("2 skills").click()
    assert get_listed_hashes(page) == [SPLIT, site.disputed]


def test_pages_show_checkpoint_block(page, site):
    block = site.devnet.web3.eth.block_number
    for path in ("/", f"/skills/{PLAIN}", f"/skills/0x{'ab' * 32}", "/auditors", "/status"):
        page.goto(path)
        assert page.inner_text("#as-of").startswith(f"As of block {block},")
        assert page.locator("#behind").count() == 0
    assert site.node.get_json("/v1/status")["logs"][0]["head"] in page.inner_text("#registry")


def test_errors_are_html_outside_api(page, site):
    for path, code, expected_text in [
        ("/nowhere", 404, "Not Found"),
        ("/skills/0x12", 400, "expected 64 hex digits"),
        ("/?page=0", 400, "page"),
        (f"/skills/0x{'ab' * 32}", 404, "No auditor has stamped these bytes"),
        (f"/skills/{site.tidy}?report={reports.encode_cid(bytes(32))}", 404, "names that report"),
    ]:
        assert page.goto(path).status == code
        assert expected_text in page.inner_text("main")
    response = page.request.get("/v1/nowhere", headers={"Accept": "text/html"})
    assert response.json()["code"] == site.node.get_json("/nowhere")["code"] == "not_found"


def test_pages_follow_color_scheme(page):
    page.goto("/")
    brightness = {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        color = page.evaluate("getComputedStyle(document.body).backgroundColor")
        brightness[scheme] = sum(map(int, re.findall(r"\d+", color))) / 3
    assert brightness["dark"] < 40 and brightness["light"] > 220


def test_pages_warn_when_node_is_behind(browser, devnet, database_url):
    devnet.stamp_skill(parse_hash(PLAIN))
    devnet.configure(policy={"max_age": "1s"})
    with (
        devnet.start_node(database_url, wait=False) as node,
        open_page(browser, node.url) as (page, page_errors),
    ):
        wait_until(lambda: loopback.is_reachable(f"{node.url}/v1/skills/{PLAIN}"))
        wait_until(lambda: node.get_json("/v1/status")["status"] == "behind")
        for path in ("/", "/auditors", "/status", f"/skills/{PLAIN}"):
            page.goto(path)
            assert "This node is behind" in page.inner_text("[role=alert]")
        assert page.inner_text("#status strong") == "Stale"
    assert page_errors == []


def test_pages_warn_when_node_is_syncing(browser, devnet, database_url):
    devnet.configure(registry={"rpc_urls": [f"http://127.0.0.1:{loopback.find_free_port()}"]})
    with (
        devnet.start_node(database_url, wait=False) as node,
        open_page(browser, node.url) as (page, page_errors),
    ):
        wait_until(lambda: loopback.is_reachable(f"{node.url}/v1/status"))
        assert page.goto("/").status == 503
        with page.expect_navigation():
            page.get_by_text("See the node's status").click()
        assert "still syncing" in page.inner_text("[role=alert]")
    assert page_errors == []


def test_escape_untrusted_html_keeps_scripts_and_escapes_stacked_marks():
    for text in ("naïve café", "表を整える", "جدول", "तालिका", "e\u0302\u0301"):
        assert escape_untrusted_html(text) == f"<bdi>{text}</bdi>"
    assert escape_untrusted_html("e" + "\u0301" * 50).count("U+0301") == 47


def test_app_import_does_not_load_jinja():
    code = "import sys, skillauditor_indexer.app; print('jinja2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
