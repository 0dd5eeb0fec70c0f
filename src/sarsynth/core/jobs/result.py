"""What the result models of all job kinds share.

Each kind has a summary, which its runner returns, and a result, which the API serves. The result
extends the summary by the ids of the stored outputs and by URLs.
"""

from typing import Annotated

from pydantic import Field

DatasetId = Annotated[str, Field(description="The dataset that the job created.")]
# A field that is absent from the JSON, rather than null, when it has no value.
OMIT_IF_NONE = Field(exclude_if=lambda value: value is None)
