#include <future>

#include "checkpoint/config_rules.h"
#include "engine/engine_test.h"

namespace gemlet {
namespace {

class Embedding : public EngineTest {
 protected:
  static std::unique_ptr<Engine> start_embedder() {
    RandomModel weights(384, 64);
    Config& config = weights.checkpoint.config;
    config.experts = 0;
    config.layers.resize(3);
    config.layers.back().values_from_keys = false;
    make_embedding_model("random", config, 96);
    weights.draw_weights();
    Options options = exact();
    options.context = 64;
    return start(options, weights);
  }

  static EmbeddingRequest texts(int count, char letter) {
    EmbeddingRequest request;
    for (int i = 0; i < count; ++i)
      request.inputs.push_back({std::string(1 + i % 9, static_cast<char>(letter + i % 3))});
    return request;
  }
};

TEST_F(Embedding, CallersAtOnceGetWhatEachWouldAlone) {
  const std::unique_ptr<Engine> engine = start_embedder();
  std::vector<std::future<Embeddings>> calls;
  for (const char letter : {'0', '3', '6'}) {
    calls.push_back(std::async(std::launch::async, [&, letter] { return engine->embed(texts(6, letter)); }));
  }
  for (char letter = '0'; std::future<Embeddings> & call : calls) {
    EXPECT_EQ(call.get().vectors, start_embedder()->embed(texts(6, letter)).vectors);
    letter += 3;
  }
}

// The long call does not end until the short one has, or it runs out of steps.
TEST_F(Embedding, AShortCallGetsATurnDuringALongOne) {
  const std::unique_ptr<Engine> engine = start_embedder();
  std::promise<void> begun;
  std::atomic<bool> short_call_is_done = false;
  EmbeddingRequest many = texts(20'000, '0');
  size_t checks = 0;
  many.should_stop = [&] {
    if (++checks == many.inputs.size() + 10) begun.set_value();  // There is one for each text that is tokenised.
    return short_call_is_done.load();
  };
  auto long_call = std::async(std::launch::async, [&] { engine->embed(many); });
  begun.get_future().wait();
  const Embeddings during = engine->embed(texts(2, '5'));
  short_call_is_done = true;
  try {
    long_call.get();
    FAIL() << "the long call ran to its end";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::cancelled);
  }
  EXPECT_EQ(engine->embed(texts(2, '5')).vectors, during.vectors);
}

}  // namespace
}  // namespace gemlet
