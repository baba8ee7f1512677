def write_html(view, path):
    pass
