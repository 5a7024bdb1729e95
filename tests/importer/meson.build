evaluate_cases = executable('evaluate-cases', 'evaluate_cases.c', dependencies: frontend)
