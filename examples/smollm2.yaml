# SmolLM2 with calmer sampling than the default. It is prompted through its own chat template.
model_repo: HuggingFaceTB/SmolLM2-135M-Instruct
generation_params:
  temperature: 0.7
  min_p: 0.05
