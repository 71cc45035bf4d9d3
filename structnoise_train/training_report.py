def write_report(trained, model, path):
    return ()
