#include "backend/cuda/blas.h"

#include <cublasLt.h>

#include "base/fail.h"
#include "os/shared_library.h"

namespace gemlet::cuda {
namespace {

struct Library {
  SharedLibrary library{Blas::library_name().c_str()};
  GEMLET_IMPORT(cublasLtCreate);
  GEMLET_IMPORT(cublasLtDestroy);
  GEMLET_IMPORT(cublasLtGetStatusString);
  GEMLET_IMPORT(cublasLtMatmul);
  GEMLET_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  GEMLET_IMPORT(cublasLtMatmulDescInit_internal);
  GEMLET_IMPORT(cublasLtMatmulDescSetAttribute);
  GEMLET_IMPORT(cublasLtMatmulPreferenceInit_internal);
  GEMLET_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  GEMLET_IMPORT(cublasLtMatrixLayoutInit_internal);
};

class BlasLt : public Blas {
 public:
  explicit BlasLt(Gpu& gpu) : gpu_(gpu) {
    expect(lt_.cublasLtMatmulDescInit_internal(&operation_, sizeof operation_, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    const cublasOperation_t transposed = CUBLAS_OP_T;
    expect(
        lt_.cublasLtMatmulDescSetAttribute(&operation_, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed));

    expect(lt_.cublasLtMatmulPreferenceInit_internal(&preference_, sizeof preference_));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      expect(lt_.cublasLtMatmulPreferenceSetAttribute(&preference_, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});  // No atomics.
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t{16});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t{16});
    expect(lt_.cublasLtCreate(&handle_));
  }
  BlasLt(const BlasLt&) = delete;
  BlasLt& operator=(const BlasLt&) = delete;
  ~BlasLt() override { lt_.cublasLtDestroy(handle_); }

  // The library thinks in columns, so it is asked for outᵀ = weight · inᵀ.
  void multiply(const uint16_t* in, const uint16_t* weight, const AnyRows& out, Shape shape) override {
    const cudaDataType operands = shape.is_f16 ? CUDA_R_16F : CUDA_R_16BF;
    auto a = layout(operands, shape.cols, shape.outputs, shape.weight_stride);
    auto b = layout(operands, shape.cols, shape.rows, shape.cols);
    auto c = layout(out.is_bf16 ? CUDA_R_16BF : CUDA_R_32F, shape.outputs, shape.rows, out.stride);
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    expect(lt_.cublasLtMatmulAlgoGetHeuristic(handle_, &operation_, &a, &b, &c, &c, &preference_, 1, &best, &found));
    if (found == 0) expect(CUBLAS_STATUS_NOT_SUPPORTED);

    const float one = 1;
    const float zero = 0;
    auto* workspace = workspace_.reserve<uint8_t>(kWorkspaceBytes);
    expect(lt_.cublasLtMatmul(handle_, &operation_, &one, weight, &a, in, &b, &zero, out.data, &c, out.data, &c,
                              &best.algo, workspace, kWorkspaceBytes, gpu_.queue.flush()));
  }

  void discard_workspace() override { workspace_.discard(); }

 private:
  void expect(cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS) {
      fail(ErrorKind::device, "cuBLASLt failed: {}", lt_.cublasLtGetStatusString(status));
    }
  }

  cublasLtMatrixLayoutOpaque_t layout(cudaDataType type, int rows, int cols, int stride) const {
    cublasLtMatrixLayoutOpaque_t made{};
    expect(lt_.cublasLtMatrixLayoutInit_internal(&made, sizeof made, type, rows, cols, stride));
    return made;
  }

  Library lt_;
  Gpu& gpu_;
  Workspace workspace_{gpu_};
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatmulPreferenceOpaque_t preference_{};
  cublasLtHandle_t handle_ = nullptr;
};

}  // namespace

std::string Blas::library_name() { return fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR); }

bool Blas::is_installed() { return is_library_installed(library_name().c_str()); }

std::unique_ptr<Blas> Blas::open(Gpu& gpu) {
  try {
    const Library library;
  } catch (const Error&) {
    return nullptr;
  }
  return std::make_unique<BlasLt>(gpu);
}

}  // namespace gemlet::cuda
