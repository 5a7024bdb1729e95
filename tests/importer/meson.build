evaluate_cases = executable('evaluate-cases', 'evaluate_cases.c', dependencies: frontend, build_by_default: false)
