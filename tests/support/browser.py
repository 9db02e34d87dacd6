"""Headless Chromium, kept off the network. Import the fixture where it is needed."""

import os
from base64 import b64decode
from pathlib import Path

import pytest
from selenium import webdriver

from tests.support.monitoring import program


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    for flag in (*flags.split(), "disable-component-update", "disable-sync", "no-proxy-server"):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it.
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver


SCREENS = [(width, scheme) for width in (390, 1280) for scheme in ("light", "dark")]

_CONTRASTS = """
const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
function luminance(layers) {
  for (const layer of ["white", ...layers]) {
    canvas.fillStyle = layer;
    canvas.fillRect(0, 0, 1, 1);
  }
  const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) =>
    value <= 10 ? value / 3294 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
}
const hasText = (node) =>
  [...node.childNodes].some((each) => each.nodeType === 3 && each.data.trim());
return [...document.body.querySelectorAll("*")]
  .filter((node) => hasText(node) && node.checkVisibility() && !node.closest("#js-plotly-tester"))
  .map((node) => {
    const behind = [], style = getComputedStyle(node);
    for (let at = node; at; at = at.parentElement) {
      behind.unshift(getComputedStyle(at).backgroundColor);
    }
    const ink = node instanceof SVGElement ? style.fill : style.color;
    const ratio = luminance([...behind, ink]) / luminance(behind);
    return [node.textContent, Math.max(ratio, 1 / ratio)];
  });
"""


def emulate(browser, width=1280, scheme="light", media="screen"):
    """A window cannot be as narrow as a phone, which also has a touch screen."""
    is_phone, command = width < 500, browser.execute_cdp_cmd
    size = {"width": width, "height": 850, "deviceScaleFactor": 1, "mobile": is_phone}
    command("Emulation.setDeviceMetricsOverride", size)
    command("Emulation.setTouchEmulationEnabled", {"enabled": is_phone})
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    command("Emulation.setEmulatedMedia", {"media": media, "features": features})


def faint_texts(browser):
    """Those on the page whose contrast is under 4.5:1."""
    return {text: ratio for text, ratio in browser.execute_script(_CONTRASTS) if ratio < 4.5}


def screenshot(browser, name):
    """Saves the whole page in the folder `SCREENSHOTS`, if that is set."""
    if folder := os.environ.get("SCREENSHOTS"):
        size = browser.execute_cdp_cmd("Page.getLayoutMetrics", {})["cssContentSize"]
        options = {"captureBeyondViewport": True, "clip": size | {"scale": 1}}
        image = browser.execute_cdp_cmd("Page.captureScreenshot", options)["data"]
        Path(folder, f"{name}.png").write_bytes(b64decode(image))
