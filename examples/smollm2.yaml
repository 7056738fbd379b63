# SmolLM2 in ChatML, the format that it was tuned on. `tiltyard demo` submits this spec.
model_repo: HuggingFaceTB/SmolLM2-135M-Instruct
formatter:
  memory_template: "<|im_start|>system\n{memory}"
  prompt_template: "\n{prompt}<|im_end|>\n"
  user_template: "<|im_start|>user\n{message}<|im_end|>\n"
  bot_template: "<|im_start|>assistant\n{message}<|im_end|>\n"
  response_template: "<|im_start|>assistant\n"
  truncate_by_message: true
generation_params:
  temperature: 0.7
  min_p: 0.05
  best_of: 4
