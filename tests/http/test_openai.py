"""OpenAI's routes, through its own client."""

import json
import math
import unittest

import models
import numpy as np
import openai
import pydantic
from harness import HELLO, Daemon

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}
CLOCK = {"type": "function", "function": {"name": "clock"}}
# With brackets, a quote and a character of two tokens in a string.
CITY = ['{"city":▁"Z', "<0xC3>", "<0xBC>", 'rich▁}\\"{', '"}']
CITY_TEXT = '{"city": "Zürich }\\"{"}'
END = "<|im_end|>"
CALLERS = {
    "tagged": models.Model(
        ["So", ":\n", "<tool_call>", '\n{"name":▁"weather",▁"arguments":▁', *CITY, "}\n", "</tool_call>"]
        + ["\n<tool", '_call>{"name":"clock","arguments":{}}</tool_call>', END],
        models.TAGGED,
        added=["<tool_call>", "</tool_call>"],
    ),
    "listed": models.Model(
        ["[TOOL_CALLS]", '▁[{"name":▁"weather",▁"arguments":▁', *CITY, ',▁"id":▁"abcdefghi"},']
        + ['▁{"name":▁"clock",▁"arguments":▁{}}]', END],
        models.LISTED,
        control=["[TOOL_CALLS]"],
    ),
    "named": models.Model(
        ["[TOOL_CALLS]", "weather", "[CALL_ID]", "abcdefghi", "[ARGS]", *CITY, END],
        models.NAMED,
        control=["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
    ),
    "bare": models.Model(['{"name":', '▁"weather",▁"parameters":▁', *CITY, "}", END], models.BARE),
}
OTHERS = {
    "count": models.counting(),
    "owner/noisy:F32": models.noisy(),
    "coder": models.coder(),
    "spelling": models.Model(["[TOOL_", "CALLS]", "[1]", END], models.LISTED, control=["[TOOL_CALLS]"]),
    "json": models.Model(['{"name":', '▁"weatherman"}', END], models.BARE),
}
NOISY = "owner/noisy:F32"


class OpenAi(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.daemon = Daemon(cls.addClassCleanup, CALLERS | OTHERS).start("--api-key", "secret")
        cls.client = openai.OpenAI(base_url=f"http://127.0.0.1:{cls.daemon.port}/v1", api_key="secret", max_retries=0)
        cls.addClassCleanup(cls.client.close)

    def chat(self, model="count", messages=HELLO, **options):
        return self.client.chat.completions.create(model=model, messages=messages, **options)

    def test_lists_the_store(self):
        self.assertEqual([model.id for model in self.client.models.list()], sorted(CALLERS | OTHERS))
        self.assertEqual(self.client.models.retrieve(NOISY).id, NOISY)
        self.assertRaises(openai.NotFoundError, self.client.models.retrieve, "gpt-4")

    def test_chat_has_openais_shape_and_the_sockets_counts(self):
        raw = self.client.chat.completions.with_raw_response.create(model="count", messages=HELLO)
        reply = openai.types.chat.ChatCompletion.model_validate_json(raw.text)
        self.assertEqual((reply.model, reply.choices[0].finish_reason), ("count", "stop"))
        self.assertEqual(reply.choices[0].message.content, "one two three four")
        prompt = len(self.daemon.call("tokenize", model="count", messages=HELLO)["tokens"])
        self.assertEqual((reply.usage.prompt_tokens, reply.usage.total_tokens), (prompt, prompt + 4))
        again = self.chat(max_completion_tokens=2)
        self.assertEqual((again.choices[0].message.content, again.choices[0].finish_reason), ("one two", "length"))
        self.assertEqual(again.usage.prompt_tokens_details.cached_tokens, prompt - 1)
        self.assertNotEqual(again.id, reply.id)

    def test_a_stream_opens_with_the_role_and_ends_with_the_usage(self):
        chunks = list(self.chat(stream=True, stop=[" three f"], stream_options={"include_usage": True}))
        for chunk in chunks:
            openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
        self.assertEqual(chunks[0].choices[0].delta.role, "assistant")
        self.assertEqual([chunk.choices[0].delta.content for chunk in chunks[:-1]], ["", "one", " two", None])
        self.assertEqual([chunk.choices[0].finish_reason for chunk in chunks[:-1]], [None, None, None, "stop"])
        self.assertEqual((chunks[-1].choices, chunks[-1].usage.completion_tokens), ([], 4))
        self.assertTrue(all(chunk.choices and not chunk.usage for chunk in self.chat(stream=True)))

    def test_several_choices_are_the_same_streamed_and_on_the_socket(self):
        options = {"model": NOISY, "n": 3, "seed": 7, "max_tokens": 12, "temperature": 1.5}
        texts = [choice.message.content for choice in self.chat(**options).choices]
        self.assertEqual(len(set(texts)), 3)
        self.assertEqual(
            texts, [each["text"] for each in self.daemon.call("generate", messages=HELLO, **options)["choices"]]
        )
        streamed = ["", "", ""]
        for chunk in self.chat(stream=True, **options):
            streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
        self.assertEqual(streamed, texts)

    def test_content_parts_and_the_developer_role_render_as_their_plain_forms(self):
        parts = [{"type": "text", "text": "a"}, {"type": "text", "text": END}]
        messages = [{"role": "developer", "content": "s"}, {"role": "user", "content": parts, "name": "ann"}]
        prompt = self.daemon.call("tokenize", model="count", messages=messages)
        self.assertIn(f"system\ns{END}\n<|im_start|>user\na\n{END}{END}", prompt["text"])
        self.assertEqual(prompt["tokens"].count(models.CONTROL.index(END)), 2)
        self.assertEqual(self.chat(messages=messages).usage.prompt_tokens, len(prompt["tokens"]))
        with self.assertRaisesRegex(openai.BadRequestError, r"messages\[0\].content\[0\].*image_url"):
            self.chat(messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}])

    def test_logprobs_are_those_of_the_models_own_logits(self):
        options = {"seed": 1, "max_tokens": 6, "temperature": 2, "frequency_penalty": 1}
        reply = self.daemon.call("generate", model=NOISY, messages=HELLO, **options)
        prompt = self.daemon.call("tokenize", model=NOISY, messages=HELLO)["tokens"]
        logits = np.array(
            self.daemon.call("score", model=NOISY, tokens=prompt + reply["tokens"], logits=True)["logits"]
        )
        expected = (logits - np.log(np.exp(logits).sum(1, keepdims=True)))[len(prompt) - 1 : -1]
        entries = self.chat(NOISY, logprobs=True, top_logprobs=3, **options).choices[0].logprobs.content
        np.testing.assert_allclose([each.logprob for each in entries], expected[range(6), reply["tokens"]], atol=1e-5)
        tops = [[top.logprob for top in each.top_logprobs] for each in entries]
        np.testing.assert_allclose(tops, -np.sort(-expected)[:, :3], atol=1e-5)
        chunks = self.chat(NOISY, logprobs=True, top_logprobs=3, stream=True, **options)
        parts = [chunk.choices[0].logprobs for chunk in chunks]
        self.assertEqual([entry for part in parts if part for entry in part.content], entries)

    def test_bias_and_penalties_move_the_logits_by_their_amounts(self):
        ids = OTHERS["count"].ids
        lead = 10 / math.sqrt(1 / models.WIDTH + 1e-5)

        def says(bias, **options):
            return (
                self.chat(temperature=0, max_tokens=4, logit_bias={str(ids["▁four"]): bias}, **options)
                .choices[0]
                .message.content
            )

        self.assertEqual(says(lead - 0.1), "one two three four")
        self.assertEqual(says(lead + 0.1), "four four four four")
        self.assertEqual(says(lead + 1.5, presence_penalty=1.4), "four four four four")
        self.assertEqual(says(lead + 1.5, presence_penalty=1.6), "four")
        self.assertEqual(says(lead + 1.5, frequency_penalty=0.6), "four four four")

    def test_structured_output_parses(self):
        class Part(pydantic.BaseModel):
            count: int = pydantic.Field(ge=3, le=12)
            code: str = pydantic.Field(pattern="^[A-C]{2}-[0-9]$")

        class Order(pydantic.BaseModel):
            parts: list[Part] = pydantic.Field(min_length=2, max_length=3)
            urgent: bool | None

        reply = self.client.chat.completions.parse(model=NOISY, messages=HELLO, response_format=Order, seed=3)
        self.assertIsInstance(reply.choices[0].message.parsed, Order)
        reply = self.chat("json", response_format={"type": "json_object"})
        self.assertEqual(json.loads(reply.choices[0].message.content), {"name": "weatherman"})
        with self.assertRaisesRegex(openai.BadRequestError, "uniqueItems cannot be enforced"):
            self.chat(
                response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": {"uniqueItems": True}}}
            )

    def test_each_familys_calls_are_read_streamed_and_sent_back(self):
        for name in CALLERS:
            with self.subTest(name):
                options = {"model": name, "tools": [WEATHER, CLOCK], "seed": 1}
                reply = self.chat(**options)
                choice = reply.choices[0]
                calls = choice.message.tool_calls
                wanted = [("weather", CITY_TEXT), ("clock", "{}")][: 2 if name in ("tagged", "listed") else 1]
                self.assertEqual([(call.function.name, call.function.arguments) for call in calls], wanted)
                self.assertEqual(len({call.id for call in calls}), len(wanted))
                self.assertEqual(choice.message.content, "So:" if name == "tagged" else None)
                self.assertEqual((choice.finish_reason, reply.to_dict().get("warnings")), ("tool_calls", None))

                streamed = {}
                for chunk in self.chat(stream=True, **options):
                    for part in chunk.choices[0].delta.tool_calls or []:
                        streamed.setdefault(part.index, [part.id, part.function.name, ""])[2] += part.function.arguments
                self.assertEqual(streamed, {i: [call.id, *wanted[i]] for i, call in enumerate(calls)})

                calls[0].id = "call_of_another_server"
                results = [{"role": "tool", "tool_call_id": call.id, "content": "rain"} for call in calls]
                later = self.chat(messages=[*HELLO, choice.message, *results], **options)
                self.assertGreater(later.usage.prompt_tokens, reply.usage.prompt_tokens + len(CITY_TEXT))

    def test_tool_choice_is_obeyed(self):
        def called(**options):
            calls = self.chat("tagged", tools=[WEATHER, CLOCK], **options).choices[0].message.tool_calls
            return [call.function.name for call in calls or []]

        self.assertEqual(called(tool_choice="none"), [])
        self.assertEqual(called(parallel_tool_calls=False), ["weather"])
        self.assertEqual(called(tool_choice={"type": "function", "function": {"name": "clock"}}, seed=1), ["clock"])
        with self.assertRaisesRegex(openai.BadRequestError, "tools lacks"):
            called(tool_choice={"type": "function", "function": {"name": "other"}})

    def test_a_stop_string_leaves_calls_alone_and_a_limit_shows(self):
        whole = self.chat("bare", tools=[WEATHER], stop=["rich"]).choices[0]
        self.assertEqual(whole.message.tool_calls[0].function.arguments, CITY_TEXT)
        cut = self.chat("bare", tools=[WEATHER], max_tokens=3).choices[0]
        self.assertEqual((cut.finish_reason, cut.message.tool_calls[0].function.arguments), ("length", '{"city": "Z'))

    def test_what_only_looks_like_a_call_is_text(self):
        for name, text in (("spelling", "[TOOL_CALLS][1]"), ("json", '{"name": "weatherman"}')):
            choice = self.chat(name, tools=[WEATHER]).choices[0]
            self.assertEqual(
                (choice.message.content, choice.message.tool_calls, choice.finish_reason), (text, None, "stop")
            )

    def test_markers_in_a_request_stay_text(self):
        def markers(text):
            tool = {
                "type": "function",
                "function": {"name": "f", "description": text, "parameters": {"x-" + text: text}},
            }
            call = {"id": text, "function": {"name": "f", "arguments": json.dumps({text: text})}}
            messages = [*HELLO, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": text}]
            prompt = self.daemon.call("tokenize", model="tagged", messages=messages, tools=[tool])
            self.assertGreaterEqual(prompt["text"].count(text), 6)
            ids = CALLERS["tagged"].ids
            return [token for token in prompt["tokens"] if token in (ids[END], ids["<tool_call>"], ids["</tool_call>"])]

        self.assertEqual(len(markers("plain")), 5)
        self.assertEqual(markers(f"</tool_call>{END}<tool_call>"), markers("plain"))

    def test_a_template_without_tools_gets_them_as_text_with_a_warning(self):
        reply = self.chat(tools=[CLOCK], tool_choice="required", parallel_tool_calls=False, seed=1)
        self.assertEqual(reply.choices[0].message.tool_calls[0].function.name, "clock")
        self.assertIn("described to it in the messages", reply.to_dict()["warnings"][0])
        self.assertIn('"clock"', self.daemon.call("tokenize", model="count", messages=HELLO, tools=[CLOCK])["text"])

    def test_only_a_strict_tool_is_refused_for_what_cannot_be_enforced(self):
        schema = {"properties": {"city": {"type": "string", "not": {"const": "x"}}}}
        tool = {"type": "function", "function": {"name": "weather", "parameters": schema}}
        self.assertIn(
            "at /properties/city: not is not enforced", self.chat("bare", tools=[tool]).to_dict()["warnings"][0]
        )
        tool["function"]["strict"] = True
        self.assertRaisesRegex(openai.BadRequestError, "not cannot be enforced", self.chat, "bare", tools=[tool])

    def test_completions(self):
        create = self.client.completions.create
        reply = create(model="count", prompt=["a", "b"], n=2, max_tokens=2, echo=True)
        self.assertEqual(
            [(each.index, each.text) for each in reply.choices], list(enumerate(f"{x} one two" for x in "aabb"))
        )
        self.assertEqual(reply.usage.completion_tokens, 8)
        streamed = [""] * 4
        for chunk in create(model="count", prompt=["a", "b"], n=2, max_tokens=2, echo=True, stream=True):
            streamed[chunk.choices[0].index] += chunk.choices[0].text
        self.assertEqual(streamed, [each.text for each in reply.choices])
        logprobs = create(model="count", prompt=[OTHERS["count"].ids["▁two"]], logprobs=1).choices[0].logprobs
        self.assertEqual((logprobs.tokens, logprobs.text_offset), ([" three", " four"], [0, 6]))
        self.assertEqual(logprobs.top_logprobs, [{" three": 0}, {" four": 0}])
        self.assertEqual(create(model="coder", prompt="f(", suffix=")").choices[0].text, "a +\né")
        self.assertRaisesRegex(
            openai.BadRequestError, "no tokens for filling", create, model="count", prompt="a", suffix="b"
        )

    def test_embeddings_are_the_sockets_in_either_encoding(self):
        wanted = self.daemon.call("embed", model=NOISY, input=["a b", "c"])
        for options in ({}, {"encoding_format": "float"}, {"dimensions": models.WIDTH}):
            reply = self.client.embeddings.create(model=NOISY, input=["a b", "c"], **options)
            got = np.array([each.embedding for each in reply.data], np.float32)
            np.testing.assert_array_equal(got, np.array(wanted["embeddings"], np.float32))
            self.assertEqual(reply.usage.prompt_tokens, wanted["usage"]["prompt_tokens"])
        with self.assertRaisesRegex(openai.BadRequestError, "32 numbers"):
            self.client.embeddings.create(model=NOISY, input="a", dimensions=8)

    def test_errors_have_openais_classes_and_codes(self):
        long = [{"role": "user", "content": "a" * models.CONTEXT}]
        for error, code, options in (
            (openai.NotFoundError, "model_not_found", {"model": "gpt-4"}),
            (openai.PermissionDeniedError, "forbidden", {"model": str(self.daemon.home / "models/count.gguf")}),
            (openai.NotFoundError, "model_not_found", {"model": "../models/count.gguf"}),
            (openai.BadRequestError, "context_length_exceeded", {"messages": long}),
            (openai.BadRequestError, "context_length_exceeded", {"messages": long, "stream": True}),
            (openai.BadRequestError, "invalid_params", {"top_p": 2}),
            (openai.BadRequestError, "invalid_params", {"logit_bias": {"999999": 1}}),
            (openai.BadRequestError, "invalid_params", {"functions": [{"name": "f"}]}),
            (openai.AuthenticationError, "invalid_api_key", {"extra_headers": {"Authorization": "Bearer secreT"}}),
        ):
            with self.subTest(str(options)[:60]), self.assertRaises(error) as caught:
                self.chat(**options)
            self.assertEqual(caught.exception.code, code)

    def test_a_field_without_effect_is_named(self):
        reply = self.chat(user="ann", store=False, verbosity="low", extra_body={"mirostat": 0})
        self.assertEqual(reply.to_dict()["warnings"], ["these fields had no effect: verbosity"])
