"""Answers, chats or serves with a folder of compiled graphs."""

import argparse
import contextlib
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any, TextIO

import gemlet
from gemlet.npu import Model

SETTINGS = ("system", "think", "max_tokens", "temperature", "seed")


def parse_arguments() -> argparse.Namespace:
    def option(text: str) -> tuple[str, str]:
        name, value = text.split("=", 1)
        return name, value

    machine = argparse.ArgumentParser(add_help=False)
    machine.add_argument("-m", "--model", required=True, metavar="FOLDER", help="the graphs, tables and tokenizer")
    machine.add_argument("--provider", help="an execution provider, such as OpenVINOExecutionProvider")
    machine.add_argument("--provider-option", type=option, action="append", default=[], metavar="NAME=VALUE")
    machine.add_argument("--threads", type=int, default=0, help="on the CPU (default: one for each core)")
    machine.add_argument("--chat-template", choices=["auto", "gemma"], default="auto")
    asking = argparse.ArgumentParser(add_help=False, parents=[machine])
    asking.add_argument("--system", metavar="TEXT", help="instructions for the model")
    asking.add_argument("--think", action="store_true", help="let the model reason before it answers")
    asking.add_argument("--max-tokens", type=int)
    asking.add_argument("--temperature", type=float)
    asking.add_argument("--seed", type=int)
    for name, kind in [("image", gemlet.Image), ("audio", gemlet.Audio), ("video", gemlet.Video)]:
        asking.add_argument(f"--{name}", type=kind, action="append", dest="media", default=[], metavar="FILE")

    parser = argparse.ArgumentParser("python -m gemlet.npu", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run", parents=[asking], help="answer a prompt").add_argument("prompt")
    commands.add_parser("chat", parents=[asking], help="converse; /clear starts afresh, and /exit leaves")
    serving = commands.add_parser("serve", parents=[machine], help="serve gemlet's APIs and its chat page")
    serving.add_argument("--host", default="127.0.0.1")
    serving.add_argument("--port", type=int, default=8080)
    serving.add_argument("--api-key", help="default: $GEMLET_API_KEY; or beyond this machine, a new one")
    return parser.parse_args()


def answer(model: Model, messages: list[Any], given: argparse.Namespace, out: TextIO) -> gemlet.Reply:
    with model.stream(messages, **{name: getattr(given, name) for name in SETTINGS}) as stream:
        for delta in stream:
            print(delta.reasoning, end="", file=sys.stderr, flush=True)
            print(delta.text, end="", file=out, flush=True)
    print(file=out, flush=True)
    if len(stream.reply.prompt_ids) + len(stream.reply.ids) == model.context:
        print(f"The answer ends here, as the graphs hold {model.context} tokens.", file=sys.stderr)
    return stream.reply


def typed_lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict")
    with contextlib.suppress(EOFError):
        while (line := input("> " if sys.stdin.isatty() else "").strip()) != "/exit":
            yield line


def chat(model: Model, given: argparse.Namespace, out: TextIO) -> int:
    """The files go with the first message. One that fails is left out of the conversation, and so are they."""
    messages: list[Any] = []
    media, status = given.media, 0
    for line in filter(None, typed_lines()):
        if line == "/clear":
            messages.clear()
            continue
        question, media = {"role": "user", "content": [*media, line]}, []
        try:
            messages += [question, answer(model, [*messages, question], given, out).message]
        except gemlet.Error as error:
            is_full = messages and isinstance(error, gemlet.ContextError)
            print(f"gemlet: {error}" + (". /clear starts afresh." if is_full else ""), file=sys.stderr)
            status = 0 if sys.stdin.isatty() else 1
    return status


def serve(model: Model, given: argparse.Namespace, out: TextIO) -> None:
    def greet(url: str, new_key: str) -> None:
        key = f"\nAPI key: {new_key}" if new_key else ""
        print(f"Serving with a context of {model.context} tokens at {url}{key}", file=out, flush=True)

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        model.serve(given.host, given.port, given.api_key, greet)


def obey(given: argparse.Namespace, out: TextIO) -> int:
    with Model(
        given.model,
        provider=given.provider,
        provider_options=dict(given.provider_option),
        threads=given.threads,
        chat_template=given.chat_template,
    ) as model:
        if given.command == "chat":
            return chat(model, given, out)
        if given.command == "run":
            answer(model, [{"role": "user", "content": [*given.media, given.prompt]}], given, out)
        else:
            serve(model, given, out)
    return 0


def main() -> int:
    out = sys.stdout
    try:
        given = parse_arguments()
        with contextlib.redirect_stdout(sys.stderr):  # axengine prints as it loads.
            return obey(given, out)
    except gemlet.Error as error:
        print(f"gemlet: {error}", file=sys.stderr)
        return 2 if isinstance(error, gemlet.UsageError) else 1
    except UnicodeDecodeError:
        print("gemlet: the input is not UTF-8; save it in that encoding", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())  # Python flushes it again as it exits.
        return 0
    except KeyboardInterrupt:
        return 1


if __name__ == "__main__":
    sys.exit(main())
