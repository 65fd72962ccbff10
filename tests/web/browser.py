"""Interactions and assertions that the browser tests share."""

from axe_playwright_python.sync_playwright import Axe

_FIND_CLIPPED_TEXT = """() => [...document.querySelectorAll("bdi, h2")].filter((node) => {
  if (!node.checkVisibility()) return false;
  const card = node.closest("article, section, dialog").getBoundingClientRect();
  const range = document.createRange();
  range.selectNodeContents(node);
  const box = node.closest("td, li, h3, h2") ?? node.parentElement;
  const limit = Math.min(card.right, box.getBoundingClientRect().right);
  return range.getBoundingClientRect().right > limit + 1;
}).map((node) => node.textContent)"""


def search_term(page, text):
    page.keyboard.press("Escape")
    page.get_by_label("Explain a term").fill(text)
    page.keyboard.press("Enter")
    return page.get_by_role("dialog")


def capture_canvas(page, chart):
    return page.locator(f"#{chart} canvas").evaluate("canvas => canvas.toDataURL()")


def assert_accessible(page, selector="html"):
    violations = Axe().run(page, [selector]).response["violations"]
    serious = [each for each in violations if each["impact"] in ("serious", "critical")]
    assert {each["id"]: [node["html"] for node in each["nodes"]] for each in serious} == {}


def assert_text_fits(page):
    assert page.evaluate(_FIND_CLIPPED_TEXT) == []
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
