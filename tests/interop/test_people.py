"""The chat box and the staff console, in Chromium."""

import sys
import time

import pytest
from harness import ROOT, Handler, Server, free_port, wait_until
from playwright.sync_api import expect
from served import CALLER, STAFF, Served, ledger

HOSTILE = "<img src=x onerror=document.title='hacked'>"
PHONE = {"width": 375, "height": 700}

expect.set_options(timeout=20_000)


def model(request):
    agent, last = request["messages"][0]["content"], request["messages"][-1]
    if last["role"] == "tool":
        return "Result: " + last["content"].strip()

    word, *rest = last["content"].splitlines()[-1].split()
    if word == "slow":
        time.sleep(1)
    calls = {
        "refund": ("credit", {"amount": int(rest[0])} if word == "refund" else {}),
        "person": ("transfer_to_staff", {}),
        "ask": ("ask_user", {"question": "Which jar?"}),
        "consult": ("expert", {"input": "refund 8000 as the whole hamper was crushed"}),
    }
    return [calls[word]] if word in calls else f"{agent} heard {last['content']}"


@pytest.fixture
def shop(project):
    """The team behind `serve`, and a site of another origin whose every element is huge and red."""
    project.model.answer = model
    credit = {
        "parameters": {"amount": "integer"},
        "bind": {"customer": "C7"},
        "needs_approval": True,
        "sh": "[ $ARG_AMOUNT != 13 ] || { echo the bank is down >&2; exit 1; }; echo $ARG_AMOUNT >> ledger; echo paid",
    }
    others = {f"Other {number}": {"description": "Unused."} for number in range(12)}
    project.team(
        messages={"paused": "Checking.", "escalated": "One moment."},
        agents={
            "Desk": {
                "instructions": "Desk",
                "tools": ["credit", "ask_user", {"as_tool": "Expert"}],
                "handoffs": [*others, "Staff"],
            },
            "Expert": {"instructions": "Expert", "tools": ["credit"]},
            "Staff": {"human": True},
            **others,
        },
        tools={"credit": credit},
    )

    class Site(Handler):
        def do_GET(self):
            token = served.json("/v1/sessions", {"session": "maya é/1"})["token"]
            page = f"""<!doctype html><meta name=viewport content="width=device-width"><title>Shop</title>
                <style>* {{ color: red; font-size: 60px; text-transform: uppercase }}</style><button>Buy</button>
                <script src="{served.url}/widget.js" data-token="{token}"></script>"""
            self.send(200, page.encode(), content_type="text/html")

    site = Server(Site)
    served = Served(project, "--allow-origin", site.url)
    served.site = site.url
    return served


@pytest.fixture
def pages(browser):
    """Opens pages, each in a browser profile of its own, and fails the test on an error in one's script."""
    contexts, errors = [], []

    def open_page(url, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        return page

    yield open_page
    assert not errors and all(page.title() != "hacked" for context in contexts for page in context.pages)
    for context in contexts:
        context.close()


def console(pages, served, name="Asha", link="", token=STAFF, **options):
    page = pages(f"{served.url}/{link}", **options)
    page.get_by_label("Your name").fill(name)
    page.get_by_label("Staff token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    return page


def customer(pages, url, **options):
    page = pages(url, **options)
    page.get_by_role("button", name="Chat with").click()
    return page


def write(page, text):
    page.get_by_label("Write a message").fill(text)
    page.get_by_label("Write a message").press("Enter")


def button(parent, name):
    return parent.get_by_role("button", name=name, exact=True)


def test_a_customer_and_two_staff_go_through_an_edit_a_restart_a_takeover_and_a_release(shop, project, pages):
    maya, asha, ravi = customer(pages, shop.site), console(pages, shop), console(pages, shop, HOSTILE)
    chat = maya.get_by_role("log")

    write(maya, "refund 9000")
    expect(chat).to_contain_text("Checking.")
    write(maya, f"meanwhile {HOSTILE}")
    expect(chat).to_contain_text(HOSTILE)
    expect(ravi.get_by_label("customer (fixed)")).to_be_disabled()
    asha.get_by_label("amount").fill("lots")
    button(asha, "Approve").click()
    expect(asha.locator(".outcome")).to_contain_text("still waits")
    asha.get_by_label("amount").fill("500")
    button(asha, "Approve").click()

    for staff in [asha, ravi]:
        expect(staff.locator(".outcome")).to_have_text("Approved by Asha, with changes. Result: paid")
        expect(staff.get_by_label("amount")).to_have_value("500")
    expect(chat).to_contain_text(f"Desk heard meanwhile {HOSTILE}")
    assert ledger(project) == ["500"]

    shop.process.terminate()
    shop.process.wait()
    write(maya, "person please")
    expect(maya.get_by_role("status")).to_contain_text("connection is lost")
    expect(asha.get_by_role("alert")).to_contain_text("cannot be reached")
    Served(project, "--allow-origin", shop.site, port=shop.port)
    expect(chat).to_contain_text("One moment.")

    ravi.locator(".escalation a").click()
    button(ravi, "Take over").dblclick()
    expect(asha.locator(".escalation")).to_contain_text(f"{HOSTILE} has this conversation")
    ravi.get_by_label("Reply", exact=True).fill(f"A new jar {HOSTILE}")
    ravi.get_by_label("Reply", exact=True).press("Enter")
    expect(maya.locator(".staff")).to_have_text(f"{HOSTILE}A new jar {HOSTILE}")
    write(maya, "thank you")
    expect(ravi.get_by_role("log")).to_contain_text("thank you")

    button(ravi, "Release").click()
    expect(asha.locator(".escalation")).to_contain_text("Released")
    maya.get_by_label("Write a message").fill("half a thought")
    maya.reload()
    expect(maya.get_by_label("Write a message")).to_have_value("half a thought")
    write(maya, "bye")
    expect(chat.locator(".agent").last).to_contain_text("bye")

    own = ["refund 9000", f"meanwhile {HOSTILE}", "person please", "thank you", "bye"]
    expect(maya.locator(".message.customer")).to_have_text(own)
    assert "A new jar" in str(project.model.requests[-1])


def test_the_box_works_on_a_phone_by_keyboard_and_keeps_its_styles_apart(shop, pages):
    page = pages(shop.site, viewport=PHONE)
    for key in ["Tab", "Tab", "Enter"]:
        page.keyboard.press(key)
    page.keyboard.type("slow one\nsecond\n")
    expect(page.locator(".message:visible")).to_have_text(
        ["slow one", "DeskDesk heard slow one", "second", "DeskDesk heard second"]
    )

    style = "it => ['color', 'fontSize', 'textTransform'].map(name => getComputedStyle(it)[name])"
    assert page.locator(".agent").first.evaluate(style) == ["rgb(31, 35, 40)", "15px", "none"]
    assert button(page, "Buy").evaluate(style) == ["rgb(255, 0, 0)", "60px", "uppercase"]
    assert page.locator(".panel").bounding_box() == {"x": 0, "y": 0, **PHONE}

    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Chat with")).to_be_focused()


@pytest.mark.parametrize("viewport", [{"width": 1200, "height": 1400}, PHONE])
def test_nothing_moves_so_a_double_click_pays_one_customer(shop, project, pages, viewport):
    for amount in [101, 102]:
        shop.run(f"refund {amount}", session=str(amount))
    page = console(pages, shop, viewport=viewport)
    first, second = page.locator(".item").first, page.locator(".item").nth(1)
    expect(button(second, "Approve")).to_be_enabled()

    button(first, "Approve").scroll_into_view_if_needed()
    places = [button(first, "Approve").bounding_box(), second.bounding_box()]
    button(first, "Approve").dblclick(delay=150)
    shop.run("refund 103")
    expect(first.locator(".outcome")).to_contain_text("Result: paid")
    expect(page.locator(".item")).to_have_count(3)

    assert [button(first, "Approve").bounding_box(), second.bounding_box()] == places
    assert ledger(project) == ["101"]


def test_the_loser_of_a_race_is_told_and_a_failed_call_is_not_green(shop, pages):
    call = shop.run("refund 13")["pending"][0]["id"]
    page = console(pages, shop)
    expect(button(page, "Reject")).to_be_enabled()

    def let_a_colleague_win(route):
        if route.request.method == "POST":
            shop.json(f"/v1/approvals/{call}", {"decision": "approve", "by": "Ravi"}, STAFF)
        route.continue_()

    page.route(f"**/approvals/{call}", let_a_colleague_win)
    button(page, "Reject").click()
    expect(page.locator(".outcome.bad")).to_contain_text("Your decision was not used. Approved by Ravi.")
    expect(page.locator(".outcome.bad")).to_contain_text("the bank is down")


def test_a_card_needs_its_conversation_and_shows_a_nested_agents_reasons(shop, pages):
    shop.run("consult")
    shop.run("ask", session="q")
    page = console(pages, shop, link="#/totals")
    page.route("**/approvals/*", lambda route: route.abort())
    page.get_by_role("link", name="Inbox").click()
    approval, question = page.locator(".approval"), page.locator(".question")
    expect(approval).to_contain_text("did not load")
    expect(button(approval, "Approve")).to_be_disabled()

    page.unroute("**/approvals/*")
    expect(button(approval, "Approve")).to_be_enabled()
    expect(approval).to_contain_text("Expert is asked: refund 8000 as the whole hamper was crushed")
    expect(question).to_contain_text("waits for the customer's answer")
    expect(button(question, "Approve")).to_have_count(0)
    expect(page.locator("#count")).to_have_text("1")


def test_conversations_are_found_and_paged_and_each_view_has_a_link(shop, pages):
    for number in range(55):
        shop.run(f"hello {number} {'jar' if number == 2 else ''}", session=f"s{number}")
    expect(console(pages, shop, token=CALLER).get_by_role("alert")).to_contain_text("needs the staff token")

    page = console(pages, shop, link="#/conversations")
    expect(page.locator(".list a")).to_have_count(50)
    button(page, "Show older").click()
    expect(page.locator(".list a")).to_have_count(55)
    page.get_by_label("Search").fill("jar")
    button(page, "Search").click()
    page.reload()
    expect(page.locator(".list a")).to_have_count(1)

    page.locator(".list a").click()
    expect(page.get_by_role("log")).to_contain_text("Desk heard hello 2 jar")
    assert page.url.endswith("#/sessions/s2")
    page.get_by_role("link", name="Totals").click()
    expect(page.locator(".figures dd").first).to_have_text("55")


def test_the_embedded_trace_survives_a_click_and_shows_the_decision_and_the_path(shop, pages):
    paused = shop.run("refund 5")
    shop.decide(paused["pending"][0]["id"])
    trace = console(pages, shop, link=f"#/traces/{paused['run']}").frame_locator("iframe")

    # A click fails if anything covers its target.
    trace.locator(".track a.warn").click()
    expect(trace.locator("details[open]")).to_contain_text("approved credit")

    run = shop.run("person", session="p")["run"]
    trace = console(pages, shop, link=f"#/traces/{run}", viewport=PHONE).frame_locator("iframe")
    expect(trace.locator(".map-of-path")).to_be_visible()
    expect(trace.locator(".map-of-path b")).to_have_text(["Desk", "Staff"])


def test_the_try_box_shows_the_reply_after_an_approval_keeps_typing_and_starts_anew(shop, pages):
    page = console(pages, shop, link="#/try")
    write(page, "refund 7")
    page.get_by_label("Write a message").fill("typed meanwhile")
    shop.decide(wait_until(lambda: shop.json("/v1/approvals", token=STAFF))[0]["id"])
    expect(page.get_by_role("log")).to_contain_text("Result: paid")
    expect(page.get_by_label("Write a message")).to_have_value("typed meanwhile")

    button(page, "New conversation").click()
    expect(page.get_by_role("log")).to_be_empty()
    write(page, "again")
    expect(page.locator(".message:visible")).to_have_text(["again", "DeskDesk heard again"])


def test_a_message_that_is_too_long_stays_whole_in_the_box(shop, pages):
    page = customer(pages, shop.site)
    write(page, "x" * 4001)
    expect(page.get_by_text("This message is too long")).to_be_visible()
    expect(page.get_by_label("Write a message")).to_have_value("x" * 4001)


def test_the_example_shop_chats_with_the_desk_and_renews_its_token(project, pages):
    port = free_port()
    project.write("team.yaml", (ROOT / "agents/desk.yaml").read_text())
    for folder in ["help", "desk-data"]:
        (project.folder / folder).symlink_to(ROOT / "agents" / folder)
    project.env["CRUMB_EMBEDDINGS"] = "none"

    flags = ["--script", ROOT / "agents/desk.script.yaml", "--allow-origin", f"http://localhost:{port}"]
    served = Served(project, *flags, "--token-lifetime", "2s")
    backend = [sys.executable, ROOT / "examples/shop/backend.py"]
    project.start(*backend, port=port, PORT=str(port), DESK_URL=served.url, CRUMB_TOKEN=CALLER)

    page = customer(pages, f"http://localhost:{port}")
    write(page, "Can I send back a jar?")
    page.get_by_text("Sources").click()
    expect(page.get_by_role("log")).to_contain_text("Returning an item")
    time.sleep(2)
    write(page, "Can I talk to a person?")
    expect(page.get_by_role("log")).to_contain_text("A colleague will be with you shortly.")
    expect(page.locator(".message.customer")).to_have_count(2)
