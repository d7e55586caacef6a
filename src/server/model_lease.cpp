#include "server/model_lease.h"

namespace gemlet::server {

template <class Function>
void ModelLease::forward(Function Model::*function) {
  model_.*function = [this, function](const auto&... arguments) { return (acquire().*function)(arguments...); };
}

ModelLease::ModelLease(ModelPool& pool, Purpose purpose, MemoryAccount account, StopCheck should_stop)
    : pool_(pool), purpose_(purpose), should_stop_(std::move(should_stop)), claim_{.account = std::move(account)} {
  forward(&Model::generate);
  forward(&Model::prompt_ids);
  forward(&Model::embed);
  forward(&Model::tokenize);
  forward(&Model::detokenize);
  forward(&Model::token_bytes);
  model_.memory = pool.catalog().memory;
  choose({});
}

ModelLease::~ModelLease() { pool_.release(claim_, keep_alive_); }

void ModelLease::choose(std::string_view name) {
  const ModelName& chosen = pool_.catalog().choose(name, purpose_);
  if (chosen.source != claim_.source) pool_.release(claim_, std::nullopt);
  claim_.source = chosen.source;
  model_.name = chosen.name;
  model_.lora = chosen.lora;
  model_.context = pool_.catalog().report_of(chosen).context;
  model_.embedding_size = pool_.catalog().report_of(chosen).embedding_size;
}

const Model& ModelLease::acquire() {
  if (claim_.model == nullptr) pool_.acquire(claim_, should_stop_);
  return *claim_.model;
}

bool ModelLease::acquire_alone() {
  if (claim_.is_alone || !pool_.has_company(claim_.source)) return false;
  pool_.release(claim_, std::nullopt);
  claim_.is_alone = true;
  acquire();
  return true;
}

}  // namespace gemlet::server
