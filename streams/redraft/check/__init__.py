"""`redraft check`: tries each outside thing that an app is set to use."""
