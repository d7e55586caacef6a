"""What a user gets from drivers that are wrong, that fail, or that only imitate a GPU."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import transformers

from tests.server.running import Server
from tools.fixtures.tiny import parse_config, tiny_config

DEMO = ["run", "-m", "demo", "--draft", "off", "--json", "Repeat: hello"]
INTEGRATED, DISCRETE, SOFTWARE = 1, 2, 4
SHADERS = Path(__file__).parents[3] / "src/backend/vulkan/shaders"

# A variable that no other portable shader has.
ATTENTION, SHORT_PRODUCT, LONG_PRODUCT = "own_queries", "team_sums", "tile_weights"
DIGITS = "quad_peaks"


@pytest.fixture
def answer(gemlet):
    """The device that gave the right answer, and what the program said beside it."""

    def run(env, *flags):
        result = gemlet(*DEMO, *flags, env=env)
        assert result.returncode == 0, result.stderr
        reply = json.loads(result.stdout)
        assert reply["text"] == "hello"
        return reply["stats"]["device"], result.stderr

    return run


@pytest.fixture
def refusal(gemlet, vulkan):
    def run(env):
        result = gemlet(*DEMO, *vulkan, env=env)
        assert result.returncode == 1, result.stderr
        return result.stderr + result.stdout

    return run


@pytest.mark.parametrize(("kind", "device"), [(INTEGRATED, "vulkan"), (DISCRETE, "vulkan"), (SOFTWARE, "cpu")])
def test_auto_takes_only_a_real_gpu(answer, stand_in, kind, device):
    found, said = answer(stand_in(type=kind))
    assert found == device
    assert "running on" not in said


def test_an_integrated_gpu_has_the_hosts_budget_as_far_as_it_can_reach(gemlet, answer, stand_in):
    def plan(heap_mib):
        env = stand_in(type=INTEGRATED, heap=heap_mib << 20)
        found = gemlet.json("inspect", "-m", "demo", "--device", "auto", "--memory", "1G", env=env)
        return found["device"], found["budget_bytes"] >> 20

    assert plan(4096) == ("vulkan", 1024)
    device, mib = plan(800)
    assert device == "vulkan" and 700 <= mib <= 800
    assert plan(200) == ("cpu", 1024)
    assert "running on the CPU, as the model needs" in answer(stand_in(type=INTEGRATED, heap=200 << 20))[1]


def test_an_integrated_gpu_stays_closed_if_the_model_cannot_spare_its_drivers_memory(gemlet, answer, stand_in):
    least = gemlet.json("inspect", "-m", "demo", "--device", "cpu")["minimum_bytes"] >> 20
    device, said = answer(stand_in(type=INTEGRATED), "--memory", f"{least + 100}M")
    assert device == "cpu" and "cannot spare 256 MiB" in said


def test_an_integrated_gpu_that_reaches_too_little_gives_way_to_the_cpu(gemlet, stand_in):
    def plan(device, heap):
        env = stand_in(type=INTEGRATED, heap=heap)
        return gemlet.json("inspect", "-m", "demo", "--device", device, "--memory", "2G", "--gpu-memory", "1G", env=env)

    roomy = plan("vulkan", 1 << 30)
    heap = ((roomy["minimum_bytes"] + (1 << 20)) << 30) // roomy["budget_bytes"]  # Not all of a heap may be used.
    assert plan("vulkan", heap)["context"] < 32768
    assert plan("auto", heap)["device"] == "cpu"


def test_a_matrix_too_large_for_one_buffer_goes_to_the_cpu(gemlet, stand_in, tiny, tmp_path):
    config, model = tiny_config("dense"), tmp_path / "model"
    config["text_config"]["vocab_size"] = (24 << 20) // (4 * config["text_config"]["hidden_size"])
    transformers.Gemma4ForConditionalGeneration(parse_config(config)).float().save_pretrained(model)
    for file in tiny("dense").glob("tokenizer*"):
        shutil.copy(file, model)

    def within(mib):
        return stand_in(type=DISCRETE, largest=mib << 20)

    assert gemlet.json("inspect", "-m", model, "--device", "auto", env=within(32))["device"] == "vulkan"
    result = gemlet("bench", "-m", model, "--device", "auto", "--prefill", 2, "--decode", 1, env=within(16))
    assert result.returncode == 0 and "running on the CPU, as the model has a matrix of" in result.stderr


def test_a_server_that_turns_to_the_cpu_has_the_hosts_whole_budget(gemlet, stand_in, tmp_path):
    env = {name: str(value) for name, value in stand_in(type=INTEGRATED, heap=200 << 20).items() if value is not None}
    with Server(gemlet, "demo", ["--device", "auto"], tmp_path / "log", env) as server:
        assert "running on the CPU, as the model needs" in server.log


def test_auto_leaves_the_gpu_to_whoever_hides_it_or_names_cpu_kernels(answer, stand_in):
    assert answer(stand_in(type=DISCRETE) | {"CUDA_VISIBLE_DEVICES": ""})[0] == "cpu"
    assert answer(stand_in(type=DISCRETE), "--isa", "plain")[0] == "cpu"


def test_a_wrong_short_product_gives_way_to_the_long_one(answer, stand_in):
    device, said = answer(stand_in(type=DISCRETE, wrong=SHORT_PRODUCT))
    assert device == "vulkan"
    assert "decoding with a slower kernel" in said and "gets short products of BF16 wrong" in said


def test_wrong_integer_products_give_way_to_floats(gemlet, stand_in):
    def verdict(**more):
        env = stand_in(type=DISCRETE, dots=1, wrong=DIGITS) | more
        return gemlet.json("doctor", "--device", "vulkan", env=env)["back_ends"]["vulkan"]

    assert "it passed its checks" in verdict(GEMLET_VULKAN_PORTABLE=1), "they are not used at all"
    said = verdict()
    assert said.startswith("chosen") and "decoding with a slower kernel" in said
    assert "gets integer products of Q4_0 wrong" in said


@pytest.mark.parametrize(("shader", "words"), [(ATTENTION, "attention at 16 bits"), (LONG_PRODUCT, "long products")])
def test_any_other_wrong_shader_gives_way_to_the_cpu(answer, refusal, stand_in, shader, words):
    device, said = answer(stand_in(type=DISCRETE, wrong=shader))
    assert device == "cpu"
    assert "running on the CPU, as" in said and f"gets {words}" in said
    assert f"gets {words}" in refusal(stand_in(type=DISCRETE)), "the verdict is remembered"


def test_a_driver_that_crashes_twice_is_left_alone(gemlet, answer, stand_in):
    env = stand_in(type=DISCRETE, crash=ATTENTION)
    assert gemlet(*DEMO, env=env).returncode == 139  # With several cores, among other trials, so that none is blamed.
    assert gemlet(*DEMO, env=env).returncode == 139
    gemlet(*DEMO, env=env)
    device, said = answer(env)
    assert device == "cpu"
    shutil.rmtree(said.partition("(delete ")[2].partition(" to try again")[0])
    assert answer(stand_in(type=DISCRETE))[0] == "vulkan"


def test_a_faster_kernel_that_loses_the_gpu_is_the_one_given_up(gemlet, stand_in):
    env = stand_in(type=DISCRETE, dots=1, lose=DIGITS)
    reports = [gemlet("doctor", "--device", "vulkan", "--json", env=env).stdout for _ in range(4)]
    verdicts = [json.loads(report)["back_ends"]["vulkan"] for report in reports]
    assert "the GPU was lost" in verdicts[0]
    assert verdicts[-1].startswith("chosen") and "did not finish its check of integer products" in verdicts[-1]


def test_the_cpu_leaves_an_unused_driver_its_memory(gemlet, stand_in):
    def least(env):
        return gemlet.json("inspect", "-m", "demo", "--device", "auto", env=env)["minimum_bytes"]

    assert least(stand_in(type=SOFTWARE)) == least({"CUDA_VISIBLE_DEVICES": ""}) + (64 << 20)


def test_verdicts_that_cannot_be_kept_are_reached_anew(answer, stand_in):
    env = stand_in(type=DISCRETE) | {"XDG_CACHE_HOME": "/dev/null"}
    assert answer(env)[0] == "vulkan"
    assert answer(env | {"STAND_IN_WRONG": ATTENTION})[0] == "cpu"


def test_a_lost_device_and_a_failed_allocation_are_named(answer, refusal, stand_in, vulkan):
    assert "the GPU was lost" in refusal(stand_in(submits=3)), "during the checks"
    assert answer(stand_in(), *vulkan)[0] == "vulkan", "that was no verdict"
    for submits in [0, 4, 9]:
        assert "the GPU was lost" in refusal(stand_in(submits=submits))
    for mib in [0, 19, 22]:
        assert "the GPU ran out of memory" in refusal(stand_in(bytes=mib << 20))


def test_doctor_lists_the_gpus_and_a_user_can_choose(gemlet, refusal, stand_in):
    rows = gemlet.json("doctor", "--device", "vulkan", env=stand_in(type=INTEGRATED))["back_ends"]
    assert rows["vulkan"].startswith("chosen") and "shares the host's memory; it passed its checks" in rows["vulkan"]
    assert rows["vulkan_gpu_1"].partition(", ")[0] in rows["vulkan"]
    result = gemlet(*DEMO, "--device", "vulkan", env=stand_in() | {"GEMLET_VULKAN_GPU": 99})
    assert result.returncode == 2 and "GEMLET_VULKAN_GPU takes a number from 1 to" in result.stderr


@pytest.mark.usefixtures("vulkan")
def test_a_machine_without_a_driver_is_told_what_to_install(refusal):
    assert "there is no Vulkan driver" in refusal({"VK_DRIVER_FILES": "/dev/null"})


@pytest.mark.usefixtures("vulkan")
@pytest.mark.parametrize("shader", sorted(SHADERS.glob("*.comp")), ids=lambda path: path.stem)
def test_each_shader_translates_to_metal(shader, tmp_path):
    subprocess.run(["glslc", "--target-env=vulkan1.2", shader, "-o", tmp_path / "spirv"], check=True)
    metal = subprocess.check_output(["spirv-cross", tmp_path / "spirv", "--msl", "--msl-version", "30000"], text=True)
    assert "kernel void main0(" in metal
