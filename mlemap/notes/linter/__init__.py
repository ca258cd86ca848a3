"""`mlemap check`: run the pipeline over files, and report what it finds.

runner         finds the files, and checks each
findings       the results, their counts and the exit status
text_output    text for a terminal, annotations for GitHub, and JSON
html_output    one page of the notes with each step marked, typeset by `mathml`
"""
