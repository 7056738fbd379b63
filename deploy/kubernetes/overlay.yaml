# Merged into every InferenceService. For example:
#
# spec:
#   predictor:
#     imagePullSecrets: [{name: registry}]
#     containers:
#       - name: kserve-container
#         env: [{name: TILTYARD_QUEUE, value: "64"}]
