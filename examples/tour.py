"""python tour.py [MODEL]: an answer, a stream, a picture, a tool and a batch. The default model is a toy."""

import sys
from typing import Any

import numpy as np

import gemlet

model = gemlet.Model(sys.argv[1] if len(sys.argv) > 1 else "demo")

print(model.generate("Repeat: hello world", max_tokens=50).text)

for delta in model.stream("Repeat: one piece at a time"):
    print(delta.text, end="", flush=True)
print()

picture = np.full((240, 240, 3), 255, np.uint8)
picture[60:180, 60:180] = (220, 30, 30)
print(model.generate([gemlet.Image(picture), "What is in the picture?"]).text)

weather = {
    "name": "get_weather",
    "description": "Get the weather in a city",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
messages: list[dict[str, Any]] = [{"role": "user", "content": "What is the weather in Paris?"}]
while (reply := model.chat(messages, tools=[weather])).tool_calls:
    messages.append(reply.message)
    for call in reply.tool_calls:
        messages.append({"role": "tool", "tool_call_id": call.id, "content": f"rain in {call.arguments['city']}"})
print(reply.text)

print([reply.text for reply in model.batch(f"Repeat: {word}" for word in ["red", "green", "blue"])])
