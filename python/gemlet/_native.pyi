import enum
from collections.abc import Callable, Sequence
from os import PathLike

from gemlet.npu._decoder import Decoder

version: str

class ErrorKind(enum.Enum):
    usage = 0
    model = 1
    io = 2
    network = 3
    memory = 4
    context = 5
    numeric = 6
    device = 7
    cancelled = 8
    media = 9

class Device(enum.Enum):
    auto = 0
    cpu = 1
    cuda = 2
    vulkan = 3

class Role(enum.Enum):
    system = 0
    user = 1
    assistant = 2
    tool = 3

class MediaKind(enum.Enum):
    image = 0
    audio = 1
    video = 2

class ToolChoice(enum.Enum):
    auto = 0
    none = 1
    required = 2

class FinishReason(enum.Enum):
    stop = 0
    length = 1
    cancelled = 2
    tool_calls = 3
    repetition = 4

class Options:
    device: Device
    isa: str
    threads: int
    memory: int
    gpu_memory: int
    context: int
    prefill_chunk: int
    expert_slots: int
    cpu_layers: int
    reproducible: bool
    parallel: int
    kv: str
    draft: str
    draft_depth: int
    chat_template: str
    cache_dir: str | PathLike[str]
    cache_size: int
    media: str | PathLike[str]
    vision_model: str | PathLike[str]
    lora: str | PathLike[str]

class Media:
    path: str | PathLike[str]
    position: int
    tokens: int
    height: int
    width: int
    def __init__(self, kind: MediaKind, /) -> None: ...
    def set_bytes(self, contents: bytes, /) -> None: ...
    def set_pixel_layout(self, height: int, width: int, channels: int, /) -> None: ...
    def set_sample_layout(self, rate: int, channels: int, /) -> None: ...
    def set_embeddings(self, floats: bytes, /) -> None: ...

class Tool:
    def __init__(self, name: str, description: str, parameters: str, strict: bool, /) -> None: ...

class ToolCall:
    name: str
    arguments: str
    def __init__(self, id: str, name: str, arguments: str, /) -> None: ...

class Message:
    def __init__(
        self,
        role: Role,
        content: str,
        reasoning: str,
        tool_calls: Sequence[ToolCall],
        tool_call_id: str,
        media: Sequence[Media],
        /,
    ) -> None: ...

class Chat:
    def __init__(
        self,
        messages: Sequence[Message],
        think: bool,
        tools: Sequence[Tool],
        tool_choice: ToolChoice,
        allowed_tools: Sequence[str],
        /,
    ) -> None: ...

class RawText:
    def __init__(self, text: str, media: Sequence[Media], /) -> None: ...

class Sampling:
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    seed: int | None

class Request:
    sampling: Sampling
    max_tokens: int | None
    stop: list[str]
    ignore_eos: bool
    schema: str
    thinking_budget: int | None
    top_logprobs: int | None
    def __init__(self, prompt: Chat | RawText | list[int], /) -> None: ...

class EmbeddingInput:
    def __init__(self, text: str, media: Sequence[Media], /) -> None: ...

class EmbeddingRequest:
    task: str
    dimensions: int
    def __init__(self, inputs: Sequence[EmbeddingInput], /) -> None: ...

class Stats:
    device: str
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int
    prefill_tps: float
    decode_tps: float
    peak_rss_bytes: int
    kv_bytes: int
    drafted: int | None
    accepted: int | None

class TokenScore:
    id: int
    piece: bytes
    logprob: float

class TokenLogprobs:
    chosen: TokenScore
    top: list[TokenScore]

class Reply:
    prompt_ids: list[int]
    ids: list[int]
    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    finish_reason: FinishReason
    stats: Stats
    logprobs: list[TokenLogprobs]

class Stop:
    def set(self) -> None: ...

class Engine:
    context: int
    hidden_size: int
    embedding_size: int
    layer_count: int
    def for_each_note(self, on_note: Callable[[str], object], /) -> None: ...
    def tokenize(self, text: str, /) -> list[int]: ...
    def detokenize(self, ids: Sequence[int], /) -> str: ...
    def generate(
        self,
        request: Request,
        stop: Stop,
        on_note: Callable[[str], object],
        on_text: Callable[[str, str, list[TokenLogprobs]], object] | None,
        /,
    ) -> Reply: ...
    def close(self) -> None: ...
    def embed(self, request: EmbeddingRequest, stop: Stop, /) -> bytearray: ...
    def trace(
        self,
        prompt: Chat | RawText | list[int],
        stop: Stop,
        on_logits: Callable[[bytes], object] | None,
        wants_stage: Callable[[str], bool] | None,
        on_stage: Callable[[str, int, int, bytes], object],
        /,
    ) -> list[int]: ...

class OutsideLayer:
    window: int
    kv_width: int
    kv_donor: int

class OutsideLayout:
    hidden_size: int
    per_layer_width: int
    vocabulary_size: int
    layers: list[OutsideLayer]

class PictureSize:
    def __init__(self, height: int, width: int, /) -> None: ...

class OutsideLimits:
    def __init__(self, device: str, context: int, pictures: Sequence[PictureSize], sound_frames: int, /) -> None: ...

def read_outside_layout(folder: PathLike[str], /) -> OutsideLayout: ...
def open_outside(folder: PathLike[str], decoder: Decoder, limits: OutsideLimits, options: Options, /) -> Engine: ...
def serve_outside(
    engine: Engine,
    limits: OutsideLimits,
    name: str,
    host: str,
    port: int,
    api_key: str,
    stop: Stop,
    on_ready: Callable[[int, str], object],
    on_log: Callable[[str], object],
    /,
) -> None: ...
def parse_bytes(size: str, /) -> int: ...
def open(
    model: str,
    options: Options,
    stop: Stop,
    on_note: Callable[[str], object],
    on_progress: Callable[[str, int, int], object],
    /,
) -> Engine: ...
