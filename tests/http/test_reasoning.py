"""Models that think, through the socket, OpenAI's client and pi."""

import json
import os
import pty
import re
import subprocess
import unittest

import models
import numpy as np
import openai
from harness import BUILD, HELLO, PATIENCE, Daemon

END = "<|im_end|>"
TAGS = ["<think>", "</think>"]
HARMONY = ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>", "<|return|>"]
START, CHANNEL, CONSTRAIN, MESSAGE, MESSAGE_END, CALL, RETURN = HARMONY

REMEMBERS = models.TAGGED.replace(
    "{{ m.content }}", "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
)
SWITCHED = REMEMBERS + "{% if not enable_thinking %}<think>\n\n</think>{% endif %}"
OPENING = models.TAGGED + "<think>\n\n"
CHANNELS = (
    "<|start|>system<|message|>Effort: {{ reasoning_effort | default('medium') }}"
    "{% for t in tools or [] %}{{ t.function.name + t.function.description }}{% endfor %}<|end|>"
    "{% for m in messages %}"
    "{% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    "{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}"
    "<|start|>assistant to=functions.{{ f.name }}<|channel|>commentary<|message|>{{ f.arguments | tojson }}<|call|>"
    "{% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}"
    "{% endfor %}<|start|>assistant"
)
CLOCK = {"type": "function", "function": {"name": "clock", "parameters": {"properties": {"hour": {"enum": [1, 2]}}}}}
THOUGHT = ["\nHm", ",▁STOP▁", "<0xC3>", "<0xA9>", ".\n"]
THOUGHT_TEXT = "Hm, STOP é."
ANALYSIS = [CHANNEL, "analysis", MESSAGE, "Hm", *THOUGHT[1:-1], ".", MESSAGE_END, START, "assistant", CHANNEL]
# With these, a token that is twice in a script leads first to one of its successors, and then to the other.
IN_ORDER = {"temperature": 0, "frequency_penalty": 2}


def revisiting(script):
    model = models.Model(script, CHANNELS, control=HARMONY)
    output = model.tensors["output"] = np.zeros_like(model.tensors["output"])
    for place, word in enumerate(script):
        output[model.ids[word], script.index(script[place - 1]) + 1 if place else 0] = 10 - place / 100
    return model


def wandering(template, **options):
    """Random, with tokens that spell parts of the tags."""
    return models.noisy(template=template, words=["<thi", "nk>", "</th", "ink>", "ink>\n", 'ink>{"', "\n\n"], **options)


THINKERS = {
    "added": models.Model([TAGS[0], *THOUGHT, TAGS[1], "\n\n", "Yes", "▁sir", END], SWITCHED, added=TAGS),
    "control": models.Model([TAGS[0], *THOUGHT, TAGS[1], "\n\n", "Yes", "▁sir", END], control=TAGS),
    "spelt": models.Model(["<th", "ink>", *THOUGHT[:-1], ".\n</", "think", ">\n\nYes", "▁sir", END], REMEMBERS),
    "opened": models.Model([*THOUGHT, TAGS[1], "\n\n", "Yes", "▁sir", END], OPENING, added=TAGS),
    "harmony": revisiting([*ANALYSIS, "final", MESSAGE, "Yes", "▁sir", RETURN]),
}
THINKING_TOKENS = {"added": 7, "control": 7, "spelt": 9, "opened": 6, "harmony": 9}
CALL_TEXT = '<tool_call>{"name":"clock","arguments":{"hour":2}}</tool_call>'
CALLERS = {
    "tagged-caller": models.Model([TAGS[0], "Use▁<tool_call>?", TAGS[1], "\n\n", CALL_TEXT, END], SWITCHED, added=TAGS),
    "harmony-caller": revisiting(
        [CHANNEL, "analysis", MESSAGE, "Use▁<tool_call>?", MESSAGE_END, START, "assistant", CHANNEL, "commentary"]
        + ["▁to=functions.", "clock▁", CONSTRAIN, "json", MESSAGE, '{"hour":2}', CALL]
    ),
}
WANDERERS = {
    "noisy-tokens": wandering(REMEMBERS, added=TAGS),
    "noisy-spelt": wandering(REMEMBERS),
    "noisy-opened": wandering(OPENING),
    "noisy-harmony": wandering(CHANNELS, control=HARMONY),
}
OTHERS = {
    "plain": models.Model(["<th", "ink>", "Hm", "</", "think>", "Yes", END]),
    "silent": models.Model([TAGS[0], "Hm", END], added=TAGS),
}


class Reasoning(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.daemon = Daemon(cls.addClassCleanup, THINKERS | CALLERS | WANDERERS | OTHERS).start()
        cls.client = openai.OpenAI(base_url=f"http://127.0.0.1:{cls.daemon.port}/v1", api_key="none", max_retries=0)
        cls.addClassCleanup(cls.client.close)

    def generate(self, model, **params):
        """The result, which the stream must add up to."""
        params = {"model": model, "messages": HELLO} | IN_ORDER | params
        result = self.daemon.call("generate", **params)
        deltas = [message["params"] for message in self.daemon.messages("generate", stream=True, **params)[:-1]]
        for key, nothing in (("text", ""), ("reasoning", ""), ("tokens", [])):
            streamed = [item for delta in deltas for item in delta.get(key, nothing)]
            self.assertEqual(streamed, list(result.get(key, nothing)))
        return result

    def chat(self, model, messages=HELLO, **options):
        return self.client.chat.completions.create(model=model, messages=messages, **IN_ORDER, **options)

    def render(self, model, messages=HELLO, **params):
        result = self.daemon.call("tokenize", model=model, messages=messages, **params)
        return result["text"], " ".join(result.get("warnings", []))

    def test_thinking_is_apart_and_counted(self):
        for name in THINKERS:
            with self.subTest(name):
                result = self.generate(name)
                self.assertEqual((result["reasoning"], result["text"]), (THOUGHT_TEXT, "Yes sir"))
                self.assertEqual(result["usage"]["reasoning_tokens"], THINKING_TOKENS[name])
                self.assertEqual(result["finish_reason"], "stop")
                self.assertFalse({"warnings", "still_thinking"} & result.keys())
        self.assertEqual(
            self.daemon.call("generate", model="added", messages=HELLO, n=2)["usage"]["reasoning_tokens"], 14
        )

    def test_stops_and_grammars_are_for_the_answer(self):
        for name in THINKERS:
            for params, answer in (({"stop": ["STOP", " sir"]}, "Yes"), ({"grammar": 'root ::= "Yes?"'}, "Yes?")):
                with self.subTest(name, **params):
                    result = self.generate(name, **params)
                    self.assertEqual((result["reasoning"], result["text"]), (THOUGHT_TEXT, answer))

    def test_a_grammar_that_names_the_tags_is_for_the_whole_reply(self):
        result = self.generate("added", grammar='root ::= <think> "So" </think> "No"')
        self.assertEqual((result["reasoning"], result["text"]), ("So", "No"))

    def test_a_reply_without_an_answer_says_why(self):
        for name in THINKERS:
            with self.subTest(name):
                result = self.generate(name, max_tokens=4)
                self.assertEqual(
                    (result["text"], result["finish_reason"], result["still_thinking"]), ("", "length", True)
                )
                self.assertTrue(result["reasoning"].startswith("Hm"))
                self.assertIn("ran out of tokens while the model was still thinking", result["warnings"][0])
        self.assertIn("ended its turn while", self.generate("silent")["warnings"][0])

    def test_raw_prompts_and_other_models_keep_their_tags(self):
        result = self.generate("added", messages=None, prompt="a")
        self.assertEqual(result["text"], f"<think>\n{THOUGHT_TEXT}\n</think>\n\nYes sir")
        plain = self.generate("plain")
        self.assertEqual(plain["text"], "<think>Hm</think>Yes")
        self.assertFalse("reasoning" in result or "reasoning" in plain or "reasoning_tokens" in plain["usage"])

    def test_a_random_model_thinks_freely_and_answers_by_the_rules(self):
        schema = {"properties": {"a": {"enum": [1, "<"]}}, "required": ["a"]}
        rules = [{}, {"json_schema": schema}, {"grammar": 'root ::= [ <\\n]{0,2} "ok"'}]
        rules.append({"tools": [CLOCK], "tool_choice": "required", "parallel_tool_calls": False})
        for name, model in WANDERERS.items():
            fond = [token for word, token in model.ids.items() if re.search(r"th|nk|<\|[^i]|\n", word)]
            thought = 0
            for seed in range(40):
                params = rules[seed % 4] | {"seed": seed, "temperature": 1, "frequency_penalty": 0, "max_tokens": 200}
                result = self.generate(name, logit_bias=[[token, 4] for token in fond], **params)
                if result["finish_reason"] == "length" or seed % 4 == 0:
                    continue
                thought += "reasoning" in result
                with self.subTest(name, seed=seed):
                    if "tools" in params:
                        (call,) = result["tool_calls"]
                        self.assertEqual((call["name"], result["text"]), ("clock", ""))
                        self.assertIn(json.loads(call["arguments"]), [{}, {"hour": 1}, {"hour": 2}])
                    elif "grammar" in params:
                        self.assertRegex(result["text"], r"\A[ <\n]{0,2}ok\Z")
                    else:
                        self.assertIn(json.loads(result["text"]), [{"a": 1}, {"a": "<"}])
            self.assertGreater(thought, 2, name)

    def test_a_call_follows_thinking_and_both_go_back(self):
        for name in CALLERS:
            with self.subTest(name):
                (choice,) = self.chat(name, tools=[CLOCK]).choices
                message, (call,) = choice.message, choice.message.tool_calls
                self.assertEqual((choice.finish_reason, message.content), ("tool_calls", None))
                self.assertEqual((call.function.name, call.function.arguments), ("clock", '{"hour":2}'))
                self.assertEqual(message.reasoning_content, "Use <tool_call>?")
                history = [*HELLO, message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": "noon"}]
                shown = self.daemon.post("/apply-template", model=name, messages=history, tools=[CLOCK])
                self.assertRegex(shown["prompt"], r"(?s)(<think>|analysis<\|message\|>)Use <tool_call>\?.*hour.*noon")
                self.assertNotIn("warnings", shown)

    def test_switches_reach_the_template_or_warn(self):
        self.assertTrue(self.render("added")[0].endswith("assistant\n"))
        for off in ({"enable_thinking": False}, {"reasoning_effort": "none"}):
            self.assertEqual(self.render("added", **off), (self.render("added")[0] + "<think>\n\n</think>", ""))
            self.assertIn("cannot switch thinking off", self.render("opened", **off)[1])
            self.assertRegex(" ".join(self.render("harmony", **off)), "Effort: low.*asked for a low effort")
            self.assertEqual(self.render("plain", **off)[1], "")
        self.assertRegex(" ".join(self.render("harmony", reasoning_effort="high")), r"Effort: high.*assistant $")
        self.assertRegex(" ".join(self.render("harmony", reasoning_effort="max")), "Effort: high.*so it gets high")
        self.assertIn("reasoning_effort has no effect", self.render("added", reasoning_effort="low")[1])
        self.assertIn("enable_thinking has no effect", self.render("plain", enable_thinking=True)[1])
        for params, words in (
            ({"messages": HELLO, "reasoning_effort": "hard"}, "must be none, minimal"),
            ({"messages": HELLO, "reasoning_effort": "none", "enable_thinking": True}, "leave out that"),
            ({"prompt": "a", "enable_thinking": False}, "enable_thinking"),
        ):
            self.assertRegex(self.daemon.error("generate", model="added", **params), "^invalid_params: .*" + words)

    def test_http_passes_the_switches(self):
        for off in ({"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}):
            shown = self.daemon.post("/apply-template", model="added", messages=HELLO, **off)
            self.assertTrue(shown["prompt"].endswith("</think>"))
            self.assertIn("cannot switch", self.chat("opened", extra_body=off).warnings[0])

    def test_http_lays_thinking_out_as_asked(self):
        inline = f"<think>\n{THOUGHT_TEXT}\n</think>\n\n"
        for layout, options, content, reasoning in (
            (None, {}, "Yes sir", THOUGHT_TEXT),
            ("deepseek", {"max_tokens": 2}, "", "Hm"),
            ("deepseek-legacy", {}, inline + "Yes sir", THOUGHT_TEXT),
            ("none", {}, inline + "Yes sir", ""),
            ("none", {"stop": "Yes"}, inline, ""),
            ("none", {"max_tokens": 2}, "<think>\nHm", ""),
        ):
            options |= {"n": 2, "extra_body": {"reasoning_format": layout}}
            whole = [[choice.message] for choice in self.chat("added", **options).choices]
            chunks = [chunk.choices[0] for chunk in self.chat("added", stream=True, **options)]
            streamed = [[chunk.delta for chunk in chunks if chunk.index == index] for index in range(2)]
            for parts in whole + streamed:
                self.assertEqual("".join(part.content or "" for part in parts), content)
                self.assertEqual("".join(getattr(part, "reasoning_content", "") for part in parts), reasoning)
        self.assertEqual(self.chat("harmony").usage.completion_tokens_details.reasoning_tokens, 9)
        self.assertRaises(openai.BadRequestError, self.chat, "added", extra_body={"reasoning_format": "loud"})

    def pi(self, *words, text=""):
        done = self.daemon.run("pi", *words, text=text)
        return done.returncode, done.stdout, done.stderr

    def saved_turns(self):
        return json.loads((self.daemon.home / ".local/state/powerinfer/conversation.json").read_text())["turns"]

    def test_pi_prints_the_answer_alone_and_remembers_both(self):
        self.assertEqual(self.pi("ask", "-m", "added", "a"), (0, "Yes sir", THOUGHT_TEXT + "\n"))
        status, output, errors = self.pi("ask", "-c", "-n", 2, "lost")
        self.assertEqual((status, output), (1, ""))
        self.assertRegex(errors, "^Hm\npi: warning: .*still thinking")
        self.assertEqual(self.pi("chat", "-c", "-n", 2, text="lost\n")[:2], (0, ""))
        self.assertEqual(self.pi("chat", "-c", "--hide-thinking", text="b\n"), (0, "Yes sir\n", ""))
        reply = {"role": "assistant", "content": "Yes sir", "reasoning": THOUGHT_TEXT}
        turns = [{"role": "user", "content": "a"}, reply, {"role": "user", "content": "b"}, reply]
        self.assertEqual(self.saved_turns(), turns)
        result = json.loads(self.pi("ask", "-c", "--json", "c")[1])
        sent = self.daemon.call("tokenize", model="added", messages=[*turns, {"role": "user", "content": "c"}])
        self.assertEqual(sent["text"].count(THOUGHT_TEXT), 2)
        self.assertEqual((result["usage"]["prompt_tokens"], result["reasoning"]), (len(sent["tokens"]), THOUGHT_TEXT))

    def test_pi_passes_the_switches(self):
        self.assertIn("cannot switch thinking off", self.pi("ask", "-m", "opened", "--no-think", "a")[2])
        self.assertIn("no levels of thinking", self.pi("ask", "-m", "opened", "--effort", "low", "a")[2])
        self.assertEqual(self.pi("ask", "-m", "opened", "--raw", "--no-think", "a")[0], 2)
        self.assertNotIn("thinking", self.pi("doctor", "added")[1])

    def test_pi_dims_thinking_on_a_terminal(self):
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        command = [BUILD / "bin/pi", "ask", "-m", "added", "a"]
        subprocess.run(
            command, stdin=theirs, stdout=theirs, stderr=theirs, env=self.daemon.environment, timeout=PATIENCE
        )
        os.close(theirs)
        shown = b""
        while not shown.endswith(b"sir\r\n"):
            shown += os.read(ours, 1000)
        self.assertEqual(
            shown.decode().replace("\x1b[22m\x1b[2m", ""), f"\x1b[2m{THOUGHT_TEXT}\x1b[22m\r\n\r\nYes sir\r\n"
        )
