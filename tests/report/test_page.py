"""Uses the page of `arenac plan --html` in Chromium, with a real pointer and keyboard."""

import json
import unittest

import samples
import support
from browser import Browser
from samples import HOSTILE
from test_training import TRAIN, network

CONTROL, SHIFT = 2, 8
COLOURS = {"activation": "6ea8e6", "state": "5cc4a8", "workspace": "f2b04e", "peak": "cf2e4a"}


def setUpModule():
    Page.browser = Browser()
    unittest.addModuleCleanup(Page.browser.close)


class Page(support.Case):
    def open(self, model, *options):
        folder = self.scratch()
        path, page = folder / "<b>model.onnx", folder / "page.html"
        path.write_bytes(model.SerializeToString())
        done = support.arenac("plan", path, "--html", page, "--json", *options)
        self.plan = json.loads(done.stdout)
        self.browser.open(page)

    def tearDown(self):
        self.assertEqual(self.browser.reported("Runtime.exceptionThrown"), [])
        log = [event["entry"] for event in self.browser.reported("Log.entryAdded")]
        self.assertEqual([entry["text"] for entry in log if entry["level"] == "error"], [])
        self.assertEqual(len(self.browser.reported("Network.requestWillBeSent")), 1)

    def text(self, selector):
        return self.browser.value(f"document.querySelector('{selector}').innerText")

    def view(self):
        return self.browser.value("arenaMap.view")

    def place(self, step, offset):
        """Where a point of the arena is in the window."""
        return self.browser.value(f"""(corner => [corner.x + arenaMap.x({step}),
          corner.y + arenaMap.y({offset})])(arenaMap.canvas.getBoundingClientRect())""")

    def colour(self, x, y):
        pixel = self.browser.value(f"[...arenaMap.pen.getImageData({x}, {y}, 1, 1).data]")
        return bytes(pixel[:3]).hex()

    def box_colour(self, buffer):
        """Near its corner, which its name and the peak's line leave clear."""
        x, y = f"arenaMap.x({buffer['first']}) + 1", f"arenaMap.y({buffer['offset']}) - 3"
        return self.colour(x, y)

    def buffer(self, name):
        return next(buffer for buffer in self.plan["buffers"] if buffer["name"] == name)

    def hover(self, buffer):
        middle = buffer["first"] + 0.5, buffer["offset"] + buffer["size"] / 2
        self.browser.mouse("Moved", *self.place(*middle))
        return self.text("#tooltip")


class Looking(Page):
    def test_it_shows_the_plan(self):
        self.open(samples.network(), "--max-arena", "min")
        plan = self.plan
        self.assertIn(f"Arena\n{plan['arena_bytes'] / 1024:.2f} KiB", self.text("#figures"))
        large = [b for b in plan["buffers"] if b["size"] > plan["arena_bytes"] / 50]
        large = [b for b in large if b["kind"] != "spare" and b["first"] != plan["peak_step"]]
        self.assertGreater(len(large), 3)
        for buffer in large:
            self.assertEqual(self.box_colour(buffer), COLOURS[buffer["kind"]], buffer)
        x, y = f"arenaMap.x({plan['peak_step']}.5)", f"arenaMap.curveY({plan['live_peak_bytes']})"
        self.assertEqual(self.colour(x, y), COLOURS["peak"])

        loop = self.browser.value("arenaMap.loops[0]")
        x, y = self.place(loop["first"] + 1.5, plan["arena_bytes"])
        self.browser.mouse("Moved", x, y - 50)
        self.assertIn(f"tiled loop, {loop['trips']} trips", self.text("#tooltip"))
        self.assertRegex(self.text("#categories"), "weights(.|\n)*activations")
        self.assertRegex(self.text("#savings"), r"\+ tiling\n.*\nsaved ")
        self.assertRegex(self.text("#tradeoffs"), r"^the default\n.*\n1.00× the time\n--max-arena")
        self.assertRegex(self.text("#budgets"), r"^the default\n.*\n1.00× the time\n--budget")
        self.assertIn("silu", self.text("#fusions"))
        self.assertIn("late_norm", self.text("#misses"))
        self.assertRegex(self.text("#weights"), r"^down\nfloat32\[2,24,3,3\]\n")

    def test_an_anonymous_name_comes_with_its_module(self):
        self.open(samples.anonymous())
        self.assertRegex(self.text("#weights"), r"val_9\n.*\n.*\nin down")
        self.assertRegex(self.text("#layers"), r"node_4\n.*\n.*\nin down")

    def test_modules(self):
        self.open(samples.hourglass(), "--disable", "tile,winograd")
        browser, deep, joined = self.browser, self.buffer("deep"), self.buffer("joined")
        self.assertIn("float32[1,256,16,16], in body.0", self.hover(deep))
        self.assertIn("holds skip, wide", self.hover(joined))
        self.assertIn("joined\nfloat32[1,32,128,128]", self.text("#peak"))
        # The body's peak is `joined` and `deep`: the output holds `small` until it is written.
        self.assertRegex(self.text("#modules"), "body\n1.14 MiB\n256.00 KiB\n2.25 MiB")

        browser.mouse("Moved", 0, 0)
        browser.value('byId("colours").value = "module"')
        browser.value('byId("colours").dispatchEvent(new Event("change"))')
        browser.settle()
        self.assertRegex(self.text("#legend"), "^stem\nbody\nhead\n")
        self.assertNotEqual(self.box_colour(deep), self.box_colour(joined))

        self.assertNotIn("body.0", self.text("#modules"))
        browser.click("#modules > :nth-child(2) .toggle")
        self.assertIn("body.0", self.text("#modules"))
        browser.click("#modules > :nth-child(2) > .row")
        self.assertIn("deep", browser.value("[...arenaMap.matches].map(({name}) => name)"))
        self.assertNotIn("joined", browser.value("[...arenaMap.matches].map(({name}) => name)"))
        browser.click("#search")
        browser.type("skip")
        self.assertRegex(self.text("#matches"), "^1 buffer;")

    def test_a_near_miss_has_its_cost(self):
        self.open(samples.wrong_cell())
        (miss,) = self.plan["near_misses"]
        self.assertIn(f"{miss['text']}; costs {miss['cost']['text']}", self.text("#misses"))

    def test_names_stay_text(self):
        self.open(samples.network(), "--disable", "tile,reuse")
        self.assertEqual(self.text("h1"), "<b>model.onnx")
        self.assertEqual(self.hover(self.buffer(HOSTILE)).split("\n")[0], HOSTILE)
        self.assertIn(HOSTILE + " layer", self.text("#layers"))
        self.assertEqual(self.browser.value("document.querySelectorAll('script,img,b').length"), 2)
        self.assertIsNone(self.browser.value("window.broken"))

    def test_an_empty_arena(self):
        self.open(support.make_model([], {"x": support.random(2)}, ["x"]))
        self.assertEqual(self.text("#peak-step"), "The arena is empty.")
        self.browser.mouse("Moved", *self.place(0.5, 10))
        self.browser.click("#zoom-in")
        self.assertTrue(self.browser.value('byId("by-module").hidden'))


class Exploring(Page):
    def test_zoom(self):
        self.open(samples.chain(100))
        browser, whole = self.browser, self.view()
        browser.drag(self.place(20, 10), self.place(40, 10))
        self.assertEqual([round(self.view()[end]) for end in ("left", "right")], [20, 40])
        self.assertEqual(self.view()["top"], whole["top"])
        self.assertIn("t30\n", self.hover(self.buffer("t30")))
        browser.drag(self.place(35, 10), self.place(30, 10), modifiers=SHIFT)
        self.assertEqual(round(self.view()["left"]), 25)

        under = self.place(30, 10)
        browser.mouse("Wheel", *under, deltaX=0, deltaY=-100, modifiers=CONTROL)
        self.assertLess(self.view()["right"], 44)
        self.assertAlmostEqual(self.place(30, 10)[0], under[0], delta=2)
        browser.press("Escape")
        self.assertEqual(self.view(), whole)
        browser.click("#zoom-in")
        self.assertGreater(self.view()["left"], 0)
        browser.click("#zoom-out")
        self.assertAlmostEqual(self.view()["right"], whole["right"])
        browser.click("#layers .row")
        self.assertLess(self.view()["right"], 20)

    def test_search_among_ten_thousand_buffers(self):
        self.open(samples.chain(10_000))
        self.assertGreaterEqual(len(self.plan["buffers"]), 10_000)
        # What makes a page slow is the number of its elements.
        self.assertLess(self.browser.value("document.querySelectorAll('*').length"), 500)
        self.browser.click("#search")
        self.browser.type("T777")
        self.assertRegex(self.text("#matches"), "^11 buffers")
        self.browser.press("Enter")
        self.browser.press("Enter")
        self.assertEqual(self.text("#matches"), "2 of 11 buffers")
        self.assertEqual(self.box_colour(self.buffer("t7772")), COLOURS["activation"])
        self.assertNotEqual(self.box_colour(self.buffer("t7768")), COLOURS["activation"])
        self.assertIn("t7770\nactivation, 128 B", self.hover(self.buffer("t7770")))

    def test_a_training_step_is_coloured_by_category(self):
        self.open(network(), *TRAIN, "--dim=batch=1..32")
        self.assertRegex(self.text("#legend"), "(?s)activation gradients.*weight gradients")
        self.assertRegex(self.text("#phases"), "(?s)forward.*backward.*update")
        self.assertIn("optimizer state", self.text("#categories"))
        self.assertIn("batch: 1..32", self.text("#growth"))


if __name__ == "__main__":
    unittest.main()
