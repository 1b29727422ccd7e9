"""The processes in which a backend runs, so that nothing it does reaches the judge.

worker            never imports a backend
└─ keeper         outlives the worker just long enough to clean up
   └─ host        imports torch and the backend, once
      └─ executor   a fork of the host that runs subjects; cheap to replace

A user's own model runs in eager in a second sandbox, which never imports a backend.
"""
