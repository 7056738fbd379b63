version: v2
lint:
  use: [STANDARD]
breaking:
  # The strictest: it also protects the code that users have generated.
  use: [FILE]
