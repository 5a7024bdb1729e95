report_sources += files('answers.c', 'constant.c', 'fate.c', 'phrases.c', 'subjects.c', 'tensor.c',
                        'why.c')
