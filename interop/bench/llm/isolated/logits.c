// logits MODEL.gguf OUT THREADS TEXT... writes llama.cpp's float32 logits at every position of each TEXT, which is
// token ids with commas between them. llama-perplexity would choose its own tokens, and score only half of them.
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { longest = 512 };

int main(int argc, char **argv) {
    if (argc < 5) return 2;
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) return 1;
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = params.n_batch = params.n_ubatch = longest;
    params.n_threads = params.n_threads_batch = atoi(argv[3]);
    // Only the weights are to differ from float.
    params.type_k = params.type_v = GGML_TYPE_F32;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, params);
    FILE *out = fopen(argv[2], "wb");
    if (!context || !out) return 1;

    struct llama_batch batch = llama_batch_init(longest, 0, 1);
    size_t row = sizeof(float) * llama_vocab_n_tokens(llama_model_get_vocab(model));
    for (int text = 4; text < argc; text++) {
        int n = 0;
        for (char *id = strtok(argv[text], ","); id && n < longest; id = strtok(NULL, ","), n++) {
            batch.token[n] = atoi(id);
            batch.pos[n] = n;
            batch.n_seq_id[n] = 1;
            batch.seq_id[n][0] = 0;
            batch.logits[n] = 1;
        }
        batch.n_tokens = n;
        llama_memory_clear(llama_get_memory(context), true);
        if (llama_decode(context, batch) || fwrite(llama_get_logits(context), row, n, out) != (size_t)n) return 1;
    }
    return fclose(out) != 0;
}
