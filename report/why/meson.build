report_sources += files('answers.c', 'constant.c', 'fate.c', 'phrases.c', 'relief.c', 'subjects.c',
                        'tensor.c', 'why.c')
