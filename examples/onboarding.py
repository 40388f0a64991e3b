"""A manager's note about a new hire becomes an employee record.

One note has no e-mail address. `Grounded` sees to it that the record is not given one.
"""

from pydantic import BaseModel, EmailStr, Field

from redraft import Agent, App, Grounded, Violation

DOMAIN = "northwind.example"


class Employee(BaseModel):
    name: str
    email: EmailStr
    department: str = Field(min_length=2, max_length=50)
    clearance_level: int = Field(ge=1)


def corporate_email(employee: Employee, document: str):
    if not employee.email.endswith(f"@{DOMAIN}"):
        yield Violation("email", f"must be the work address, which ends in @{DOMAIN}")


onboarding = Agent(
    "onboarding",
    Employee,
    instructions="Extract the new employee from the manager's note.",
    examples=[
        (
            "Ravi Menon starts in Legal on Monday with clearance 2. "
            "His address is ravi.menon@northwind.example.",
            Employee(
                name="Ravi Menon",
                email="ravi.menon@northwind.example",
                department="Legal",
                clearance_level=2,
            ),
        )
    ],
    checks=[corporate_email, Grounded("name", "email", "department", "clearance_level")],
    max_output_tokens=4096,  # Room for a model that reasons first.
)
app = App(onboarding)
