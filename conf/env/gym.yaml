# Any Gymnasium env: env=gym env.id=my_module:MyEnv-v0. Its observations decide the suite.
suite: auto
